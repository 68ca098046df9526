#include "engine/compiler/roles.h"

#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

// These ops mix neighbouring positions, so they cannot work on a part of the sequence. Their results still have one.
bool keeps_positions(const Function& function, const Node& node, size_t input) {
  if (node.is<ops::Result>()) return function.nodes[node.inputs[0]].is<ops::AttentionBackward>();
  if (node.is<ops::Convolution>()) return input == 0 && !node.is_convolution(ConvolutionRole::weight_gradient);
  return node.is<ops::Slice>() || node.is<ops::Concat>() || node.is<ops::Scan>() || (node.is_attention() && input == 0);
}

}  // namespace

const InputInfo* first_input_with(const Function& function, AxisRole role) {
  const auto found = std::ranges::find_if(function.inputs, [&](const InputInfo& x) { return x.axis_of(role) >= 0; });
  return found == function.inputs.end() ? nullptr : &*found;
}

std::vector<std::optional<Split>> follow_role(const Function& function, AxisRole role, int64_t extent,
                                              const std::set<int>& state) {
  const SplitRules rules(function, extent);
  std::vector<std::optional<Split>> splits(function.nodes.size());
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    if (node.is<ops::State>() && state.contains(node.state())) splits[id] = Split{};
    if (node.is<ops::Input>()) {
      const int axis = function.inputs[node.as<ops::Input>().index].axis_of(role);
      if (axis >= 0 && node.shape[axis] == extent) splits[id] = Split{axis};
    }
    for (size_t i = 0; i < node.inputs.size() && !splits[id]; ++i) {
      const std::optional<Split> given = splits[node.inputs[i]];
      if (!given) continue;
      const std::optional<Split> passed =
          role == AxisRole::position && keeps_positions(function, node, i) ? given : rules.of_result(node, i, *given);
      if (passed && !passed->is_partial()) splits[id] = passed;
    }
  }
  return splits;
}

Function with_positions_marked(Function function) {
  const InputInfo* first = first_input_with(function, AxisRole::position);
  if (first == nullptr) return function;
  const int64_t positions = first->shape[first->axis_of(AxisRole::position)];
  const std::vector<std::optional<Split>> splits = follow_role(function, AxisRole::position, positions);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    Node& node = function.nodes[id];
    if (splits[id] && node.shape[splits[id]->axis] == positions) node.position_axis = splits[id]->axis;
  }
  return function;
}

std::set<int> find_batch_state(const Program& program) {
  int64_t rows = 0;
  for (const Function& function : program.functions) {
    if (const InputInfo* first = first_input_with(function, AxisRole::batch); rows == 0 && first != nullptr)
      rows = first->shape[0];
  }
  // One function may fill a cache from which another fills the next.
  std::set<int> found;
  for (size_t known = SIZE_MAX; rows > 0 && known != found.size();) {
    known = found.size();
    for (const Function& function : program.functions) {
      const std::vector<std::optional<Split>> splits = follow_role(function, AxisRole::batch, rows, found);
      for (const auto& [index, id] : function.assignments) {
        const StateInfo& state = program.state[index];
        if (state.kind == StateKind::temporary && state.parameter == kNoState && splits[id] == Split{})
          found.insert(index);
      }
    }
  }
  return found;
}

}  // namespace scoria::inline compiler
