// DLRM (Naumov et al., 2019): the inner products of every two fields, between two perceptrons.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 16};
const Hyper<const char*> bottom_sizes{"bot_layer_sizes", "512,256,64,16"};
const Hyper<const char*> top_sizes{"top_layer_sizes", "512,256,2"};

// As in PaddleRec, the last layer too has its ReLU and its norm.
Tensor layers(Scope s, Tensor x, const Sizes& sizes, Tensor weights) {
  for (int i = 0; i < sizes.size(); ++i) {
    x = linear(s / i, x, sizes[i], {.init = truncated_normal(inverse_root(x.size(1))), .bias = true});
    x = batch_norm(s / i / "norm", relu(x), weights);
  }
  return x;
}

Scores forward(Scope s, const Batch& batch) {
  const Tensor bottom = layers(s / "bottom", batch.dense, bottom_sizes, batch.weights);
  require(bottom.size(1) == width, "the last of bot_layer_sizes must equal sparse_feature_dim");
  const Embedding table(s / "embedding", batch.columns.ids, width, {truncated_normal(1)});
  const Tensor fields = cat({pooled(table(batch.ids), batch), bottom.unsqueeze(1)}, 1);
  const Tensor top = cat({bottom, above_diagonal(matmul(fields, fields.t()))}, 1);
  return with_cross_entropy(layers(s / "top", top, top_sizes, batch.weights), batch);
}

SCORIA_REC_MODEL(.rank = forward, .logs_accuracy = true);
