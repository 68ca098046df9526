#include <cmath>
#include <set>

#include "engine/compiler/parallel/collectives.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/compiler/strides.h"

namespace scoria::inline compiler {

Function insert_copies(const Function& function) {
  Rewriter out(function);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& old = function.nodes[id];
    Node node = out.translated(id);
    for (size_t i = 0; is_library(old.op) && i < old.inputs.size(); ++i) {
      if (!operand_layout(function, old, i)) node.inputs[i] = out.copy(node.inputs[i]);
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
