// One layer that all tasks share, and a tower for each.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> feature_size{"feature_size", 499};
const Hyper<int> bottom_size{"bottom_size", 117};
const Hyper<int> tower_size{"tower_size", 8};

Columns columns() { return {.dense = feature_size, .labels = "marital,income"}; }

Scores forward(Scope s, const Batch& batch) {
  const Tensor bottom = relu(glorot_linear(s / "bottom", flat_features(s, batch), bottom_size));
  // PaddleRec numbers the tasks from the last label.
  std::vector<Tensor> logits(batch.labels.size(1));
  for (int task = 0; task < batch.labels.size(1); ++task) {
    const Tensor tower = relu(constant_linear(s / task / "tower", 0, bottom, tower_size));
    logits.rbegin()[task] = lead_of(constant_linear(s / task / "out", 0, tower, 2));
  }
  return with_padded_logits(cat(logits, 1), batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .inert_keys = "task_num");
