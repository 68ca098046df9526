// Multi-gate mixture of experts (Ma et al., 2018), on the census task's two labels.
#include <scoria/rec.h>
using namespace scoria;
using namespace scoria::rec;

const Hyper<int> feature_size{"feature_size", 499};
const Hyper<int> expert_num{"expert_num", 8};
const Hyper<int> expert_size{"expert_size", 16};
const Hyper<int> tower_size{"tower_size", 8};
const Hyper<int> gate_num{"gate_num", 2};

Columns columns() { return {.dense = feature_size, .labels = "marital,income"}; }

// As in PaddleRec, the weights of the first expert or task start at 0.1, those of the next at 0.01, and so on.
Tensor layer(Scope s, int number, Tensor x, int64_t outputs) {
  double first = 0.1;
  for (int i = 0; i < number; ++i) first /= 10;
  return linear(s, x, outputs, {.init = constant(first)}) + param(s / "bias", {outputs}, constant(0.1));
}

Tensor probability(Scope s, int task, Tensor x, Tensor experts) {
  const Tensor shares = softmax(layer(s / "gate", task, x, expert_num), 1);
  const Tensor tower = relu(layer(s / "tower", task, (experts * shares.unsqueeze(2)).sum(1), tower_size));
  return softmax(layer(s / "out", task, tower, 2), 1).narrow(1, 1, 1);
}

Scores forward(Scope s, const Batch& batch) {
  require(gate_num == 2, "gate_num must be 2, as the data has two labels");
  const auto expert = [&](int i) { return relu(layer(s / "expert" / i, i, batch.dense, expert_size)).unsqueeze(1); };
  Tensor experts = expert(0);
  for (int i = 1; i < expert_num; ++i) experts = cat({experts, expert(i)}, 1);
  const Tensor income = probability(s / "income", 0, batch.dense, experts);
  return with_log_loss(cat({probability(s / "marital", 1, batch.dense, experts), income}, 1), batch);
}

SCORIA_REC_MODEL(.rank = forward, .columns = columns);
