#include "engine/graph/recorder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numbers>

#include "base/text.h"
#include "engine/graph/gradient.h"

namespace scoria {
namespace {

thread_local Recorder* active_recorder = nullptr;

// A standard normal's quantiles between -2 and 2, by Winitzki's formula for the inverse of erf, which is within 0.2%.
Tensor within_two_deviations(Tensor uniform) {
  constexpr double kMassWithin = 0.9545, kShape = 0.147;
  const Tensor x = kMassWithin * (2 * uniform - 1), log_rest = log(1 - square(x));
  const Tensor shift = 2 / (std::numbers::pi * kShape) + log_rest / 2, excess = -log_rest / kShape;
  return clamp(sign(x) * sqrt(2 * excess / (sqrt(square(shift) + excess) + shift)), -2, 2);
}

// Takes a table's gradient apart into the lookups' own, so that no tensor of the table's size is ever made.
Param sparse_gradient(int state, Tensor dense) {
  const StateInfo info = Recorder::current().program().state[state];
  const Shape as_rows = to_shape(rows_selected({-1}, info.shape));
  if (!dense.defined()) return {state, full(to_shape(rows_selected({1}, info.shape)), 0.0), full({1}, -1)};
  std::vector<Tensor> terms{dense}, ids, rows;
  while (!terms.empty()) {
    const Node node = node_of(terms.back());
    terms.pop_back();
    if (is_scalar_op(node, ScalarOp::add)) {
      terms.insert(terms.end(), {input_of(node, 1), input_of(node, 0)});
    } else if (node.is<ops::ScatterAdd>()) {
      ids.push_back(input_of(node, 0).flatten());
      rows.push_back(input_of(node, 1).reshape(as_rows));
    } else {
      reject("'{}' is sparse, so it can only be looked up; remove .sparse to use it whole", info.name);
    }
  }
  return {state, cat(rows), cat(ids)};
}

}  // namespace

Recorder::Recorder(RecordingOptions options)
    : options_(std::move(options)), outer_(std::exchange(active_recorder, this)) {
  program_.precision = options_.precision;
}

Recorder::~Recorder() { active_recorder = outer_; }

Recorder& Recorder::current() {
  if (active_recorder == nullptr) fail("tensors can be used only while a recipe is being recorded");
  return *active_recorder;
}

void Recorder::check_settings() const {
  if (!bad_hyper_.empty()) refuse("{}", bad_hyper_);
  std::vector<std::string> names;
  names.reserve(program_.hypers.size());
  for (const HyperInfo& hyper : program_.hypers) names.push_back(hyper.name);
  for (const auto& [name, value] : options_.settings) {
    if (std::ranges::find(names, name) != names.end()) continue;
    const std::string near = closest_match(name, names);
    refuse("--set {}: the recipe has no such hyperparameter{}\nIt has: {}", name,
           near.empty() ? "" : "; did you mean '" + near + "'?", fmt::join(names, ", "));
  }
}

void Recorder::record(const std::string& name, const std::function<void()>& body, bool training) {
  function_.emplace().name = name;
  ++function_number_;
  training_ = training;
  origin_ = {};
  substitute_ = nullptr;
  levels_.assign(1, {});
  expired_.clear();
  added_losses_.clear();
  state_of_value_.clear();
  parameter_of_value_.clear();
  gradients_.clear();
  draws_.clear();
  matched_.clear();
  body();
  program_.functions.push_back(std::move(*function_));
  function_.reset();
}

Tensor Recorder::initial_value(int state) {
  const StateInfo info = program_.state[state];
  const auto [init, origin] = declarations_[state];
  const Scope name = Scope() / info.name.c_str();
  const Shape shape = to_shape(info.shape);
  origin_ = origin;
  const At at(Site(nullptr, 0));
  switch (init.kind) {
    case Init::Kind::constant:
      return full(shape, init.a);
    case Init::Kind::uniform:
      return init.a + (init.b - init.a) * rand(name, shape);
    case Init::Kind::normal:
      return init.a + init.b * randn(name, shape);
    case Init::Kind::truncated_normal:
      return init.a + init.b * within_two_deviations(rand(name, shape));
    case Init::Kind::custom:
      if (init.function == nullptr) reject("'{}' has no initial value", info.name);
      return init.function(name, shape);
    case Init::Kind::parameter:
      break;
  }
  if (info.parameter < 0) reject("'{}': copy_of_param is only for Param::state", info.name);
  return read(info.parameter);
}

void Recorder::record_initializer(const std::string& name, StateKind kind) {
  record(name, [&] {
    input("seed", {}, DType::i32);
    for (int state = 0; state < std::ssize(program_.state); ++state) {
      if (program_.state[state].kind != kind) continue;
      const Tensor value = initial_value(state);
      const At at(Site(nullptr, 0));
      assign(read(state), value);
    }
  });
}

Function& Recorder::function() {
  if (!function_) reject("tensors can be made only inside the recipe's functions, not at file scope");
  return *function_;
}

Tensor Recorder::add(Node node) {
  node.origin = origin_;
  function().nodes.push_back(std::move(node));
  return handle(static_cast<NodeId>(function().nodes.size() - 1));
}

Tensor Recorder::input(const std::string& name, const Dims& shape, DType dtype, const std::vector<AxisRole>& roles) {
  std::vector<InputInfo>& inputs = function().inputs;
  const int64_t index = std::ranges::find(inputs, name, &InputInfo::name) - inputs.begin();
  if (index == std::ssize(inputs)) inputs.push_back({{name, dtype, shape}, roles});
  return add_node(ops::Input{static_cast<int>(index)}, dtype, shape, {});
}

Tensor Recorder::micro_batch() {
  const Tensor counter = input("micro_batch", {}, DType::i32);
  function().inputs[node(counter).as<ops::Input>().index].counts_micro_batches = true;
  return counter;
}

void Recorder::output(const std::string& name, Tensor value) { function().outputs[name] = value.node(); }

void Recorder::add_loss(const std::string& name, Tensor term) {
  added_losses_.push_back(term);
  const auto earlier = function().outputs.find(name);
  output(name, earlier == function().outputs.end() ? term : handle(earlier->second) + term);
}

Tensor Recorder::with_added_losses(Tensor loss) {
  for (const Tensor term : std::exchange(added_losses_, {})) loss += term;
  return loss;
}

void Recorder::end_step() {
  for (const auto& [name, work] : std::exchange(step_end_, {})) work();
}

Params Recorder::make_params(std::vector<Param> params) {
  param_lists_.push_back(std::move(params));
  return Params(static_cast<int>(param_lists_.size() - 1));
}

bool Recorder::enter(Site site) {
  if (std::exchange(site_active_, true)) return false;
  if (site.file == nullptr) return true;
  std::vector<std::string>& files = program_.files;
  origin_.file = static_cast<int32_t>(std::ranges::find(files, site.file) - files.begin());
  if (origin_.file == std::ssize(files)) files.emplace_back(site.file);
  origin_.line = site.line;
  return true;
}

int Recorder::intern(const std::string& name) {
  names_.push_back(name);
  return static_cast<int>(names_.size() - 1);
}

int Recorder::declare(const StateInfo& info, Init init) {
  if (info.name.empty()) reject("state needs a name, such as s / \"weight\"");
  check_extents(info.shape, info.name.c_str());
  const auto [entry, is_new] = state_by_name_.try_emplace(info.name, static_cast<int>(program_.state.size()));
  if (is_new) {
    program_.state.push_back(info);
    declarations_.push_back({init, origin_});
  }
  const StateInfo& known = program_.state[entry->second];
  if (known.shape != info.shape || known.dtype != info.dtype || known.kind != info.kind) {
    reject("'{}' is {}{} here, but was declared as {}{}{} at {}; give each tensor a name of its own", info.name,
           name_of(info.dtype), to_string(info.shape), known.kind != info.kind ? "another kind of state, " : "",
           name_of(known.dtype), to_string(known.shape), program_.place_of(declarations_[entry->second].origin));
  }
  return entry->second;
}

int Recorder::index_of_parameter(const std::string& name) const {
  const auto found = state_by_name_.find(name);
  if (found == state_by_name_.end() || program_.state[found->second].kind != StateKind::parameter)
    reject("no parameter '{}' has been declared yet", name);
  return found->second;
}

NodeId Recorder::value_at(int state, size_t depth) {
  if (!levels_[depth].values.contains(state)) {
    const StateInfo& info = program_.state[state];
    const Tensor value = depth == 0 ? add_node(ops::State{state}, info.dtype, info.shape, {})
                                    : mark(handle(value_at(state, depth - 1)), {Marker::assigned});
    levels_[depth].first_values[state] = levels_[depth].values[state] = value.node();
    state_of_value_[value.node()] = state;
  }
  return levels_[depth].values[state];
}

Tensor Recorder::read(int state) {
  function();
  return handle(value_at(state, levels_.size() - 1));
}

void Recorder::enter_loop(Tensor index) { levels_.push_back({index.node()}); }

std::vector<Recorder::CarriedState> Recorder::leave_loop() {
  std::vector<CarriedState> carried;
  for (const auto& [state, first] : levels_.back().first_values) {
    const NodeId last = levels_.back().values.at(state);
    state_of_value_.erase(first);
    // What the loop only reads is the value from outside, and passes gradients on to that.
    if (last == first) function().nodes[first].op = ops::Cast{};
    if (last != first) carried.push_back({state, first, last});
  }
  levels_.pop_back();
  return carried;
}

std::vector<Tensor> Recorder::loop_indices() const {
  std::vector<Tensor> indices;
  for (size_t depth = 1; depth < levels_.size(); ++depth) indices.push_back(handle(levels_[depth].index));
  return indices;
}

int Recorder::state_of(Tensor value) const {
  const auto found = state_of_value_.find(value.node());
  return found == state_of_value_.end() ? kNoState : found->second;
}

Tensor Recorder::read_parameter(int state) {
  const bool is_frozen = options_.adapters.freezes(program_.state[state].name);
  const Tensor value = substitute_ != nullptr && !is_frozen ? substitute_(Param(state, {})) : read(state);
  parameter_of_value_[value.node()] = state;
  return value;
}

int Recorder::parameter_of(Tensor value) const {
  const auto found = parameter_of_value_.find(value.node());
  return found == parameter_of_value_.end() ? kNoState : found->second;
}

Tensor Recorder::assign(Tensor target, Tensor value) {
  const int state = state_of(target);
  if (state == kNoState) reject("assign: the target must come straight from param(), state() or cache()");
  const StateInfo& info = program_.state[state];
  if (broadcast_shapes(info.shape, dims_of(value), "assign") != info.shape) {
    reject("assign: '{}' is {}, but the value is {}", info.name, to_string(info.shape), to_string(dims_of(value)));
  }
  const Tensor stored = mark(value.to(info.dtype).expand(target.shape()), {Marker::assigned});
  if (levels_.size() > 1) read(state);
  function().assignments[state] = levels_.back().values[state] = stored.node();
  state_of_value_[stored.node()] = state;
  return stored;
}

const std::vector<NodeId>& Recorder::gradients_of(Tensor loss) {
  if (!gradients_.contains(loss.node())) gradients_[loss.node()] = Backward(loss).result();
  return gradients_[loss.node()];
}

std::vector<Param> Recorder::parameter_gradients(Tensor loss) {
  const std::vector<NodeId>& gradients = gradients_of(loss);
  std::vector<Tensor> sums(program_.state.size());
  for (const auto& [id, state] : state_of_value_) {
    if (id >= std::ssize(gradients) || gradients[id] == kNoNode) continue;
    sums[state] = sums[state].defined() ? sums[state] + handle(gradients[id]) : handle(gradients[id]);
  }
  std::vector<Param> params;
  for (int state = 0; state < std::ssize(sums); ++state) {
    const StateInfo& info = program_.state[state];
    if (info.kind != StateKind::parameter || options_.adapters.freezes(info.name)) continue;
    if (info.is_sparse) {
      params.push_back(sparse_gradient(state, sums[state]));
      continue;
    }
    params.emplace_back(state, sums[state].defined() ? sums[state] : full(to_shape(info.shape), 0.0));
  }
  return params;
}

std::string Recorder::declare_hyper(HyperInfo hyper, Site site) {
  if (std::ranges::find(program_.hypers, hyper.name, &HyperInfo::name) != program_.hypers.end()) {
    note_bad_hyper(fmt::format("{}:{}: the hyperparameter '{}' is declared twice; declare it once, at file scope",
                               site.file, site.line, hyper.name));
  }
  if (const auto chosen = options_.settings.find(hyper.name); chosen != options_.settings.end()) {
    hyper.value = chosen->second;
  }
  return program_.hypers.emplace_back(std::move(hyper)).value;
}

}  // namespace scoria
