// Version 1 of the API for recommendation models. It must compile and give the same scores in every release.
#include <scoria/rec.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> width{"sparse_feature_dim", 2};
const Hyper<const char*> sizes{"fc_sizes", "4"};

Scores forward(Scope s, const Batch& batch) {
  const Embedding table(s / "table", batch.columns.ids, width,
                        {.init = truncated_normal(inverse_root(width)), .pads = true});
  const Tensor x = batch_norm(s / "norm", cat({table(batch.ids).flatten(1), batch.dense}, 1), batch.weights);
  const Tensor hidden = hidden_layers(s / "hidden", x, sizes);
  const Scores first = with_cross_entropy(dense_layer(s / "two", hidden, 2), batch);
  const Scores second = with_log_loss(sigmoid(linear(s / "one", x, 1, {.init = xavier_uniform(x.size(1), 1)})), batch);
  return {(first.probabilities + second.probabilities) / 2, first.losses + second.losses};
}

SCORIA_REC_MODEL(.rank = forward, .columns = slot_columns, .clip_norm = 10, .decayed = "hidden.*", .decay = 1e-4);
