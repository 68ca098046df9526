#include "engine/graph/verify.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "engine/graph/loop_body.h"
#include "engine/graph/rules.h"

namespace scoria {
namespace {

// Below these, no count of elements and no offset in an arena overflows.
constexpr double kMostElementsOfTensor = 0x1p48, kMostBytesOfProgram = 0x1p60;
constexpr int64_t kMostBlocks = 1 << 20;

bool is_storable(const Dims& shape) {
  double elements = 1;
  for (const int64_t extent : shape) elements *= static_cast<double>(extent);
  return std::ssize(shape) <= Shape::kMaxRank && elements <= kMostElementsOfTensor &&
         std::ranges::all_of(shape, [](int64_t extent) { return extent >= 1; });
}

class RecordedProgramCheck {
 public:
  explicit RecordedProgramCheck(const Program& program) : program_(program) {}

  void run() {
    const DType precision = program_.precision;
    if (!is_float(precision) || is_float8(precision)) fail_as_damaged("its precision is unknown");
    check_tensors(program_.state);
    for (const StateInfo& state : program_.state) {
      if (state.kind > StateKind::temporary) fail_as_damaged("it has an unknown kind of state");
      const bool has_owner = is_below(state.parameter, program_.state.size());
      if (!has_owner && (state.parameter != -1 || state.is_gradient_sum))
        fail_as_damaged("state belongs to a parameter that is not there");
      if (state.tensor_axis < kUnstated || state.tensor_axis >= std::ssize(state.shape))
        fail_as_damaged("state is cut along an axis that it lacks");
    }
    check_names(program_.functions);
    if (!program_.training_function.empty()) require_functions(program_, {program_.training_function.c_str()});
    for (const Function& function : program_.functions) check_function(function, 0);
    check_phases();
  }

 private:
  static void check_names(const auto& named) {
    std::set<std::string_view> names;
    for (const auto& each : named) {
      if (!names.insert(each.name).second) fail_as_damaged("it uses a name twice");
    }
  }

  void check_size(const auto& tensor) {
    if (tensor.dtype > DType::e5m2) fail_as_damaged("it has an unknown type");
    if (!is_storable(tensor.shape)) fail_as_damaged("it has an impossible shape");
    bytes_ += static_cast<double>(tensor.bytes());
    if (bytes_ > kMostBytesOfProgram) refuse("the model is too large for any memory");
  }

  void check_tensors(const auto& tensors) {
    check_names(tensors);
    for (const TensorInfo& tensor : tensors) check_size(tensor);
  }

  static void check_reference(int64_t index, size_t count) {
    if (!is_below(index, count)) fail_as_damaged("it refers to a node, state or file that is not there");
  }

  bool names_what_is_there(const Function& function, const Node& node) const {
    const auto describes = [&](const auto& tensors, int index) {
      return is_below(index, tensors.size()) && has(node, tensors[index].dtype, tensors[index].shape);
    };
    if (node.is<ops::Input>()) return describes(function.inputs, node.as<ops::Input>().index);
    if (node.is<ops::State>()) return describes(program_.state, node.state());
    const int table = node.is<ops::ScatterAdd>() ? node.as<ops::ScatterAdd>().table : kNoState;
    return table == kNoState || is_below(table, program_.state.size());
  }

  void check_phases() const {
    for (size_t i = 0; i < program_.phases.size(); ++i) {
      if (program_.phases[i].micro_batches < 1) fail_as_damaged("a phase has no micro-batch");
      require_functions(program_, {program_.in_phase("micro_step", i).c_str()});
    }
  }

  void check_function(const Function& function, int depth) {
    if (depth > kDeepestLoop) fail_as_damaged("its loops lie too deep");
    check_tensors(function.inputs);
    for (const InputInfo& input : function.inputs) {
      if (input.roles.size() > input.shape.size() || input.axis_of(AxisRole::batch) > 0 ||
          (input.counts_micro_batches && !input.shape.empty()))
        fail_as_damaged("an input has a role that it cannot have");
    }
    for (size_t id = 0; id < function.nodes.size(); ++id) {
      const Node& node = function.nodes[id];
      check_size(node);
      for (const NodeId input : node.inputs) check_reference(input, id);
      if (node.is<ops::Loop>()) check_function(body_of(node.as<ops::Loop>()), depth + 1);
      if (node.origin.file != -1) check_reference(node.origin.file, program_.files.size());
      if (node.origin.weight != kNoState) check_reference(node.origin.weight, program_.state.size());
      if (node.origin.phase > Phase::weight_gradient || node.origin.block < kAfterBlocks ||
          node.origin.block > kMostBlocks || !rules_of(function, node)->fits() || !names_what_is_there(function, node))
        fail_as_damaged(fmt::format("node {} does not fit its inputs or attributes", id));
    }
    for (const auto& [name, id] : function.outputs) check_reference(id, function.nodes.size());
    for (const auto& [state, id] : function.assignments) {
      check_reference(state, program_.state.size());
      check_reference(id, function.nodes.size());
      const StateInfo& target = program_.state[state];
      if (function.nodes[id].dtype != target.dtype || function.nodes[id].shape != target.shape)
        fail_as_damaged("state is given a value of another shape or type");
    }
  }

  const Program& program_;
  double bytes_ = 0;
};

}  // namespace

void fail_as_damaged(std::string_view cause) { fail("the recorded program is damaged: {}", cause); }

void verify_recorded(const Program& program) { RecordedProgramCheck(program).run(); }

void require_functions(const Program& program, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (program.find(name) == nullptr) fail_as_damaged(fmt::format("it has no function '{}'", name));
  }
}

}  // namespace scoria
