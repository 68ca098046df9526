// Deep & Cross (Wang et al., 2017). As in PaddleRec, all cross layers share their weights.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 9};
const Hyper<const char*> fc_sizes{"fc_sizes", "512,256,128"};
const Hyper<int> cross_num{"cross_num", 2};

Scores forward(Scope s, const Batch& batch) {
  const Init init = truncated_normal(0.1 * inverse_root(width));
  const Embedding table(s / "embedding", batch.columns.ids, width, {init, /*pads=*/true});
  const Tensor first = cat({pooled(table(batch.ids), batch).flatten(1), batch.dense}, 1);
  Tensor crossed = first, squares = full({}, 0.0);
  for (int layer = 0; layer < cross_num; ++layer) {
    const Tensor terms = crossed * param(s / "cross", {first.size(1)}, init);
    crossed += first * terms.sum(1, true) + param(s / "cross.bias", {first.size(1)}, init);
    squares += square(terms).sum(1);
  }
  const Tensor both = cat({hidden_layers(s / "mlp", first, fc_sizes), crossed}, 1);
  const auto [probabilities, losses] = with_padded_logits(dense_layer(s / "out", both, 1), batch);
  // PaddleRec sums this penalty over the batch, and never applies l2_reg_cross.
  return {probabilities, losses + squares * batch.weights.sum()};
}

SCORIA_REC_MODEL(.rank = forward, .inert_keys = "is_sparse");
