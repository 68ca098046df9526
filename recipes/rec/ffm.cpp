// A field-aware factorization machine (Juan et al., 2016): each field has a vector for each other field.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 9};

Scores forward(Scope s, const Batch& batch) {
  const EmbeddingOptions small{truncated_normal(0.1 * inverse_root(width))};
  const Tensor first_order = field_vectors(s / "first_order", batch, 1, small, ones);
  const int64_t count = first_order.size(1);
  const Tensor vectors = field_vectors(s / "embedding", batch, count * width, small, ones).unflatten(2, {count, width});
  const Tensor pairs = where(arange(count).unsqueeze(1) < arange(count), (vectors * vectors.transpose(1, 2)).sum(3), 0);
  return with_padded_logits(first_order.sum(1) + pairs.flatten(1).sum(1, true) + param(s / "bias", {1}, zeros), batch);
}

SCORIA_REC_MODEL(.rank = forward);
