// A factorization machine (Rendle, 2010).
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 9};

Scores forward(Scope s, const Batch& batch) {
  const EmbeddingOptions small{truncated_normal(0.1 * inverse_root(width))};
  const Tensor first_order = field_vectors(s / "first_order", batch, 1, small, ones).sum(1);
  const Tensor fields = field_vectors(s / "embedding", batch, width, small, ones);
  return with_padded_logits(first_order + pairwise_sum(fields) + param(s / "bias", {1}, zeros), batch);
}

SCORIA_REC_MODEL(.rank = forward);
