#include <map>
#include <tuple>

#include "base/archive.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

// An earlier node with the same value, if the node changes nothing.
NodeId same_value(const Rewriter& out, const Node& node) {
  if (node.is<ops::Mark>()) return node.is_marker(Marker::transient) ? kNoNode : node.inputs[0];
  if (!node.is<ops::Cast>() && !node.is<ops::Reshape>()) return kNoNode;
  const auto is_alike = [&](NodeId id) { return out.node(id).dtype == node.dtype && out.node(id).shape == node.shape; };
  if (is_alike(node.inputs[0])) return node.inputs[0];
  const Node& input = out.node(node.inputs[0]);
  const bool is_lossless = node.is<ops::Reshape>() || (input.dtype == DType::f32 && is_float(node.dtype));
  return input.op.index() == node.op.index() && is_lossless && is_alike(input.inputs[0]) ? input.inputs[0] : kNoNode;
}

}  // namespace

Function prune(const Function& function) {
  std::vector<bool> needed(function.nodes.size());
  for (const NodeId root : roots_of(function)) needed[root] = true;
  for (NodeId id = count_nodes(function) - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const NodeId input : function.nodes[id].inputs) needed[input] = true;
  }
  Rewriter out(function);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    if (needed[id]) out.keep(id);
  }
  return out.finish();
}

Function simplify(const Function& function) {
  Rewriter out(function);
  std::map<std::tuple<std::vector<NodeId>, std::string, DType, Dims, Dims>, NodeId> known;
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node node = out.translated(id);
    out[id] = same_value(out, node);
    if (out[id] != kNoNode) continue;
    // Constants merge only within a source line: two hyperparameters that happen to be equal stay apart.
    const Dims line = node.is<ops::Constant>() ? Dims{node.origin.file, node.origin.line} : Dims();
    const auto [entry, is_new] = known.try_emplace({node.inputs, to_bytes(node.op), node.dtype, node.shape, line});
    if (is_new) entry->second = out.add(node);
    out[id] = entry->second;
  }
  return prune(out.finish());
}

}  // namespace scoria::inline compiler
