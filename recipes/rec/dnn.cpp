// A multilayer perceptron over the slots' embeddings and the dense values.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 9};
const Hyper<const char*> fc_sizes{"fc_sizes", "512,256,128,32"};
const Hyper<double> dropout_rate{"dropout", 0.0};

Scores forward(Scope s, const Batch& batch) {
  const Embedding table(s / "embedding", batch.columns.ids, width);
  const Tensor x = cat({pooled(table(batch.ids), batch).flatten(1), batch.dense}, 1);
  return with_cross_entropy(dense_layer(s / "out", hidden_layers(s / "mlp", x, fc_sizes, dropout_rate), 2), batch);
}

SCORIA_REC_MODEL(.rank = forward);
