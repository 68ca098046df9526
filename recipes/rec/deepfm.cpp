// DeepFM (Guo et al., 2017): a factorization machine and a perceptron on the same fields.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 9};
const Hyper<const char*> fc_sizes{"fc_sizes", "512,256,128,32"};
const Hyper<double> dropout_rate{"dropout", 0.0};
// Under Adam it acts as a larger rate, so that each id's own effect is learnt before the rest overfits.
const Hyper<double> first_order_scale{"first_order_scale", 1.0};

Scores forward(Scope s, const Batch& batch) {
  const Init init = truncated_normal(0.1 * inverse_root(width));
  const int64_t dense_count = batch.dense.size(1);
  const Embedding weights(s / "first_order", batch.columns.ids, 1, {init, /*pads=*/true});
  const Tensor of_dense = batch.dense * param(s / "dense_first_order", {dense_count}, init);
  const Tensor first_order = first_order_scale * pooled(weights(batch.ids), batch).sum(1) + of_dense.sum(1, true);

  // Each dense value scales a vector of its own.
  const Embedding table(s / "embedding", batch.columns.ids, width, {init, /*pads=*/true});
  const Tensor scaled = batch.dense.unsqueeze(2) * param(s / "dense_embedding", {dense_count, width}, init);
  const Tensor fields = cat({pooled(table(batch.ids), batch), scaled}, 1);

  const Tensor deep = dense_layer(s / "out", hidden_layers(s / "mlp", fields.flatten(1), fc_sizes, dropout_rate), 1);
  return with_padded_logits(first_order + pairwise_sum(fields) + deep, batch);
}

SCORIA_REC_MODEL(.rank = forward);
