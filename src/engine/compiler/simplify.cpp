#include <map>
#include <tuple>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"

namespace scoria {
namespace {

// An earlier node with the same value, if the node changes nothing.
NodeId same_value(const Rewriter& out, const Node& node) {
  if (node.op == Op::marker) return node.is_marker(Marker::transient) ? kNoNode : node.inputs[0];
  if (node.op != Op::cast && node.op != Op::reshape) return kNoNode;
  const auto is_alike = [&](NodeId id) { return out.node(id).dtype == node.dtype && out.node(id).shape == node.shape; };
  if (is_alike(node.inputs[0])) return node.inputs[0];
  const Node& input = out.node(node.inputs[0]);
  const bool is_lossless = node.op == Op::reshape || (input.dtype == DType::f32 && is_float(node.dtype));
  return input.op == node.op && is_lossless && is_alike(input.inputs[0]) ? input.inputs[0] : kNoNode;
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
  std::map<std::tuple<std::vector<NodeId>, Op, DType, Dims, Dims, uint64_t>, NodeId> known;
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node node = out.translated(id);
    out[id] = same_value(out, node);
    if (out[id] != kNoNode) continue;
    // Constants merge only within a source line: two hyperparameters that happen to be equal stay apart.
    const Dims ints = node.op == Op::constant ? Dims{node.origin.file, node.origin.line} : node.ints;
    const auto [entry, is_new] =
        known.try_emplace({node.inputs, node.op, node.dtype, node.shape, ints, std::bit_cast<uint64_t>(node.value)});
    if (is_new) entry->second = out.add(node);
    out[id] = entry->second;
  }
  return prune(out.finish());
}

}  // namespace scoria
