#include "train/recording.h"

#include <cfloat>

#include "engine/graph/build.h"

namespace scoria::inline train {
namespace {

// The rule of PyTorch's GradScaler.
constexpr double kFirstScale = 65536;
constexpr int kStepsBetweenDoublings = 2000;

Scope scale_name() { return Scope() / std::string(kLossScale).c_str(); }
Tensor loss_scale() { return state(scale_name(), {}, constant(kFirstScale)); }

}  // namespace

void ModelRecorder::record_clocked(const std::string& name, const std::function<void()>& body, bool training) {
  record(
      name,
      [&] {
        for (const char* counter : {"seed", "step"}) input(counter, {}, DType::i32);
        micro_batch();
        input("progress", {}, DType::f32);
        has_left_gradients_ = false;
        body();
        if (!has_left_gradients_) end_step();
      },
      training);
}

Tensor ModelRecorder::temporary_of(int parameter, std::string_view prefix) {
  const StateInfo of = program().state[parameter];
  return read(declare({{std::string(prefix) + of.name, DType::f32, of.shape},
                       StateKind::temporary,
                       parameter,
                       /*is_gradient_sum=*/prefix == kGradientPrefix},
                      zeros));
}

void ModelRecorder::keep_gradient(Param p, Tensor gradient) {
  assign(temporary_of(p.index(), kAppliedPrefix), gradient);
}

// They tell whether two runs sent their tokens to the same experts.
void ModelRecorder::keep_loads() {
  for (int index = 0; index < std::ssize(program().state); ++index) {
    StateInfo info = program().state[index];
    if (!std::exchange(info.is_gradient_sum, false) || info.name.starts_with(kGradientPrefix)) continue;
    info.name.insert(0, kAppliedPrefix);
    assign(read(declare(info, zeros)), read(index));
  }
}

// Each micro-batch has a place of its own, which the next step's overwrites.
ModelRecorder::Trained ModelRecorder::store_rows(Param p, int64_t micro_batches) {
  const auto store = [&](const char* part, Tensor value) {
    Dims shape = dims_of(value);
    shape.insert(shape.begin(), micro_batches);
    const std::string name = fmt::format("{}{}.{}.{}", kGradientPrefix, p.name(), part, phase());
    const int state = declare({{name, value.dtype(), shape}, StateKind::temporary, p.index()}, zeros);
    assign(read(state), copy_at(read(state), 0, remainder(micro_batch(), micro_batches), value.unsqueeze(0)));
    return state;
  };
  return {p.index(), store("rows", p.held_grad().rows), store("ids", p.held_grad().ids)};
}

int64_t ModelRecorder::add_gradients(Tensor loss, int64_t micro_batches, bool of_all) {
  const At at(trainer_site());
  loss = with_added_losses(loss);
  trained_.clear();
  has_left_gradients_ = true;
  const Tensor objective =
      (options().precision == DType::f16 ? loss * loss_scale() : loss) / static_cast<double>(micro_batches);
  std::set<int> reached;
  const std::vector<NodeId>& of_nodes = gradients_of(objective);
  for (size_t id = 0; id < of_nodes.size(); ++id) {
    if (function().nodes[id].is<ops::State>() && of_nodes[id] != kNoNode) reached.insert(function().nodes[id].state());
  }
  int64_t elements = 0;
  for (const Param p : gradients(objective)) {
    if (!of_all && !reached.contains(p.index())) continue;
    elements += p.shape().numel();
    if (p.is_sparse()) {
      trained_.push_back(store_rows(p, micro_batches));
      continue;
    }
    const Tensor sum = temporary_of(p.index(), kGradientPrefix);
    trained_.push_back({p.index(), state_of(sum)});
    assign(sum, sum + p.grad());
  }
  if (trained_.empty()) reject("the loss depends on no parameter");
  return elements;
}

void ModelRecorder::record_update(const std::function<void(Params)>& update, const std::string& name) {
  const auto update_and_keep = [&](Params params) {
    update(params);
    const At at(trainer_site());
    for (const Param p : params) {
      if (options().keeps_gradients) keep_gradient(p, p.grad());
    }
  };
  record_clocked(name, [&] {
    if (options().keeps_gradients) keep_loads();
    std::vector<Param> params;
    params.reserve(trained_.size());
    for (const auto& [parameter, gradient, ids] : trained_)
      params.push_back(ids == kNoState ? Param(parameter, read(gradient))
                                       : Param(parameter, read(gradient).flatten(0, 1), read(ids).flatten()));
    if (options().precision == DType::f16) {
      update_unless_overflowed(params, update_and_keep);
    } else {
      update_and_keep(make_params(params));
    }
    const At at(trainer_site());
    for (const Trained& trained : trained_) {
      if (trained.ids == kNoState) assign(read(trained.gradient), full({}, 0.0));
    }
  });
}

// If a gradient is not finite, all that `update` assigns keeps its old value, and the scale halves.
void ModelRecorder::update_unless_overflowed(const std::vector<Param>& scaled,
                                             const std::function<void(Params)>& update) {
  const Tensor scale = loss_scale();
  Tensor total = full({}, 0.0);
  std::vector<Param> params;
  for (const Param& p : scaled) {
    total += abs(p.held_grad().rows).sum();
    params.push_back(p.scaled(1 / scale));
  }
  const Tensor is_finite = total <= FLT_MAX;
  update(make_params(params));

  const std::map<int, NodeId> assigned = function().assignments;
  for (const auto& [index, node] : assigned) {
    const StateInfo& info = program().state[index];
    const Tensor before = add_node(ops::State{index}, info.dtype, info.shape, {});
    assign(read(index), where(is_finite, read(index), before));
  }

  const Tensor streak = state(scale_name() / "streak", {}, zeros, DType::i32);
  const Tensor doubles = streak + 1 >= kStepsBetweenDoublings;
  assign(scale, scale * where(is_finite, where(doubles, 2.0, 1.0), 0.5));
  assign(streak, where(is_finite & !doubles, streak + 1, 0));
  report("loss_scale", scale);
}

Program ModelRecorder::finish() {
  record_initializer("init", StateKind::parameter);
  record_initializer("init_state", StateKind::saved);
  if (program().find("micro_step") != nullptr) program().training_function = "micro_step";
  return program();
}

int count_blocks(const Program& program) {
  int blocks = 0;
  for (const Function& function : program.functions) {
    for (const Node& node : function.nodes) blocks = std::max(blocks, node.origin.block + 1);
  }
  return blocks;
}

int64_t count_parameters(const Program& program) {
  int64_t count = 0;
  for (const StateInfo& state : program.state) count += state.kind == StateKind::parameter ? product(state.shape) : 0;
  return count;
}

}  // namespace scoria::inline train
