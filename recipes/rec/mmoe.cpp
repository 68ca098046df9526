// Multi-gate mixture of experts (Ma et al., 2018). Its own rows are the census's, with two labels.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> feature_size{"feature_size", 499};
const Hyper<int> expert_num{"expert_num", 8};
const Hyper<int> expert_size{"expert_size", 16};
const Hyper<int> tower_size{"tower_size", 8};
const Hyper<int> gate_num{"gate_num", 2};

Columns columns() { return {.dense = feature_size, .labels = "marital,income"}; }

Tensor logit(Scope s, int task, Tensor x, Tensor experts) {
  const Tensor mixed = gated_sum(experts, constant_linear(s / "gate", task, x, expert_num));
  return lead_of(constant_linear(s / "out", task, relu(constant_linear(s / "tower", task, mixed, tower_size)), 2));
}

Scores forward(Scope s, const Batch& batch) {
  const bool is_census = !batch.columns.is_table();
  require(gate_num == 2 || !is_census, "gate_num must be 2, as the data has two labels");
  const Tensor x = flat_features(s, batch);
  std::vector<Tensor> all(expert_num), logits(batch.labels.size(1));
  for (int i = 0; i < expert_num; ++i) all[i] = relu(constant_linear(s / "expert" / i, i, x, expert_size));
  // PaddleRec numbers the tasks from the last label.
  for (int task = 0; task < batch.labels.size(1); ++task)
    logits.rbegin()[task] =
        logit(is_census ? s / (task == 0 ? "income" : "marital") : s / task, task, x, stack(all, 1));
  return with_padded_logits(cat(logits, 1), batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns);
