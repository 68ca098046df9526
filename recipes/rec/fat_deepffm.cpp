// FAT-DeepFFM (Zhang et al., 2019): field-aware vectors, scaled by attention, whose products feed a perceptron.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 10};
const Hyper<const char*> dnn_sizes{"layer_sizes_dnn", "1600,1600"};
const Hyper<double> dropout_rate{"dropout", 0.5};

Scores forward(Scope s, const Batch& batch) {
  const auto count = static_cast<int64_t>(batch.columns.fields.size()) + batch.columns.dense;
  Tensor vectors =
      field_vectors(s / "embedding", batch, count * width, {truncated_normal(0.1 * inverse_root(width))}, ones);
  vectors = vectors.reshape({-1, count * count, width});
  // Of equal values, PaddlePaddle's pooling gives the gradient to the first.
  Tensor scales = vectors.max(2).values;
  for (int i = 0; i < 2; ++i) scales = relu(glorot_linear(s / "attention" / i, scales, count * count));
  vectors = (vectors * scales.unsqueeze(2)).unflatten(1, {count, count});
  // PaddleRec drops out both before and after each ReLU, and the logit too.
  const Tensor deep = hidden_layers(s / "mlp", above_diagonal(vectors * vectors.transpose(1, 2)).flatten(1), dnn_sizes,
                                    1 - (1 - dropout_rate) * (1 - dropout_rate));
  const Tensor logit = dropout(s / "out.dropout", dense_layer(s / "out", deep, 1), dropout_rate);
  return with_padded_logits(vectors.flatten(1).sum(1, true) + logit + param(s / "bias", {1}, zeros), batch);
}

SCORIA_REC_MODEL(.rank = forward, .penalties = {{"mlp.*[0-9]", 1e-7}, {"out", 1e-7}});
