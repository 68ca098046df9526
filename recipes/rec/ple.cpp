// Progressive layered extraction (Tang et al., 2020): each task mixes its own experts with shared ones, in levels.
#include <scoria/ranking.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> feature_size{"feature_size", 499};
const Hyper<int> own_count{"exp_per_task", 3};
const Hyper<int> shared_count{"shared_num", 2};
const Hyper<int> levels{"level_number", 1};
const Hyper<int> expert_size{"expert_size", 16};
const Hyper<int> tower_size{"tower_size", 8};

Columns columns() { return {.dense = feature_size, .labels = "marital,income"}; }

// From an input for each task and a shared one, to as many outputs. The last level has no shared one.
std::vector<Tensor> level(Scope s, const std::vector<Tensor>& inputs, bool is_last) {
  const int tasks = static_cast<int>(inputs.size()) - 1, all_own = tasks * own_count;
  const auto expert = [&](int number, Tensor x) {
    return relu(constant_linear(s / "expert" / number, number < all_own ? number : number - all_own, x, expert_size))
        .unsqueeze(1);
  };
  std::vector<Tensor> own, shared, outputs;
  // As in PaddleRec, a task's experts begin at its number times that of the tasks, so two may have one in common.
  for (int i = 0; i < all_own; ++i) own.push_back(expert(i / own_count * tasks + i % own_count, inputs[i / own_count]));
  for (int i = 0; i < shared_count; ++i) shared.push_back(expert(all_own + i, inputs.back()));
  for (int task = 0; task < tasks + (is_last ? 0 : 1); ++task) {
    std::vector<Tensor> mixed =
        task < tasks ? std::vector(own.begin() + int64_t{task} * own_count, own.begin() + int64_t{task + 1} * own_count)
                     : own;
    mixed.insert(mixed.end(), shared.begin(), shared.end());
    const Tensor experts = cat(mixed, 1);
    outputs.push_back(
        gated_sum(experts, constant_linear(s / "gate" / task, task % tasks, inputs[task], experts.size(1))));
  }
  return outputs;
}

Scores forward(Scope s, const Batch& batch) {
  const auto tasks = static_cast<int>(batch.labels.size(1));
  std::vector<Tensor> x(tasks + 1, flat_features(s, batch)), logits(tasks);
  for (int i = 0; i < levels; ++i) x = level(s / "level" / i, x, i + 1 == levels);
  // PaddleRec numbers the tasks from the last label.
  for (int task = 0; task < tasks; ++task) {
    const Tensor tower = relu(constant_linear(s / task / "tower", task, x[task], tower_size));
    logits.rbegin()[task] = lead_of(constant_linear(s / task / "out", task, tower, 2));
  }
  return with_padded_logits(cat(logits, 1), batch);
}

SCORIA_REC_MODEL(.rank = forward, .own_columns = columns, .inert_keys = "task_num");
