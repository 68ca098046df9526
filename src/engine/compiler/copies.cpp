#include <cmath>
#include <set>

#include "engine/compiler/parallel/collectives.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/compiler/strides.h"

namespace scoria::inline compiler {
namespace {

// By node: its readers, but for lookups that come before it is written into. Those have been stored by then.
std::vector<int> count_late_uses(const Function& function) {
  std::vector<int> uses = count_uses(function);
  std::vector<bool> is_written(function.nodes.size());
  for (const Node& node : function.nodes) {
    if (node.is<ops::IndexCopy>()) is_written[node.addend()] = true;
    if (node.is<ops::Take>() && !is_written[node.inputs[0]]) --uses[node.inputs[0]];
  }
  return uses;
}

// State may change only in a function that assigns it.
bool has_own_memory(const Function& function, const Node& node) {
  if (!node.is<ops::State>()) return !node.inputs.empty() && !is_view(node.op) && !is_in_place(node);
  const auto reads_it = [&](const Node& other) { return other.is<ops::State>() && other.state() == node.state(); };
  return function.assignments.contains(node.state()) && std::ranges::count_if(function.nodes, reads_it) == 1;
}

}  // namespace

Function insert_copies(const Function& function) {
  const std::vector<int> uses = count_late_uses(function);
  Rewriter out(function);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& old = function.nodes[id];
    Node node = out.translated(id);
    for (size_t i = 0; is_library(old.op) && i < old.inputs.size(); ++i) {
      const NodeId input = old.inputs[i];
      const bool is_written = old.is<ops::IndexCopy>() && i == 2;
      // An addend that was given its own memory may have become a view since, as a split reduction does.
      const bool is_viewed_addend = input == old.addend() && is_view(function.nodes[input].op);
      if (is_written ? uses[input] > 1 || !has_own_memory(function, function.nodes[input])
                     : is_viewed_addend || !operand_layout(function, old, i))
        node.inputs[i] = out.copy(node.inputs[i]);
    }
    if (node.is<ops::ScatterAdd>() && node.addend() == kNoNode) {
      const NodeId start = out.add({.op = ops::Constant{node.is_scatter_max() ? -INFINITY : 0}, .origin = node.origin});
      node.inputs.push_back(out.copy(out.derive(ops::Broadcast{}, {start}, node.shape)));
    }
    out[id] = out.add(node);
  }
  Function result = out.finish();
  std::set<NodeId> claimed;
  const auto claim = [&](NodeId& root) {
    const Node node = result.nodes[root];
    if (!node.inputs.empty() && !is_view(node.op) && !is_in_place(node) && claimed.insert(root).second) return;
    result.nodes.push_back(
        {.op = ops::Cast{}, .dtype = node.dtype, .shape = node.shape, .inputs = {root}, .origin = node.origin});
    root = count_nodes(result) - 1;
  };
  for (auto& [state, root] : result.assignments) claim(root);
  for (auto& [name, root] : result.outputs) claim(root);
  return result;
}

}  // namespace scoria::inline compiler
