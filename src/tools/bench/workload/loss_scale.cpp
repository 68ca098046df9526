#include "tools/bench/workload/loss_scale.h"

#include <cfloat>

#include "engine/graph/build.h"

namespace scoria::bench {
namespace {

constexpr double kFirstScale = 65536;
constexpr int kStepsBetweenDoublings = 2000;

}  // namespace

Tensor loss_scale() { return state(Scope() / "loss_scale", {}, constant(kFirstScale)); }

void update_unless_overflowed(const std::vector<Param>& scaled, Callback<void, Params> update) {
  Recorder& recorder = Recorder::current();
  const Tensor scale = loss_scale();
  Tensor total = full({}, 0.0);
  std::vector<Param> params;
  for (const Param& p : scaled) {
    total += abs(p.grad()).sum();
    params.emplace_back(p.index(), p.grad() * (1 / scale));
  }
  const Tensor is_finite = total <= FLT_MAX;
  update(recorder.make_params(params));

  const std::map<int, NodeId> assigned = recorder.function().assignments;
  for (const auto& [index, node] : assigned) {
    const StateInfo& info = recorder.program().state[index];
    const Tensor before = add_node(ops::State{index}, info.dtype, info.shape, {});
    assign(recorder.read(index), where(is_finite, recorder.read(index), before));
  }

  const Tensor streak = state(Scope() / "loss_scale" / "streak", {}, zeros, DType::i32);
  const Tensor doubles = streak + 1 >= kStepsBetweenDoublings;
  assign(scale, scale * where(is_finite, where(doubles, 2.0, 1.0), 0.5));
  assign(streak, where(is_finite & !doubles, streak + 1, 0));
  report("loss_scale", scale);
}

}  // namespace scoria::bench
