#include "engine/compiler/rewriter.h"

#include <algorithm>

#include "engine/graph/scalar_ops.h"

namespace scoria::inline compiler {

Node Rewriter::translated(NodeId old) const {
  Node node = source_.nodes[old];
  for (NodeId& input : node.inputs) input = replacements_[input];
  return node;
}

NodeId Rewriter::add(Node node) {
  nodes_.push_back(std::move(node));
  return static_cast<NodeId>(nodes_.size() - 1);
}

NodeId Rewriter::derive(Op op, const std::vector<NodeId>& inputs, Dims shape) {
  const Node& first = node(inputs[0]);
  return add({std::move(op), first.dtype, std::move(shape), inputs, first.origin});
}

NodeId Rewriter::cast(NodeId x, DType dtype) {
  if (node(x).dtype == dtype) return x;
  const NodeId result = copy(x);
  nodes_[result].dtype = dtype;
  return result;
}

NodeId Rewriter::sum(NodeId a, NodeId b) { return derive(ops::Scalar{ScalarOp::add}, {b, a}, node(a).shape); }

NodeId Rewriter::make(Op op, DType dtype, Dims shape, std::vector<NodeId> inputs) {
  return add({std::move(op), dtype, std::move(shape), std::move(inputs), origin_});
}

NodeId Rewriter::constant(DType dtype, double value) {
  return as(make(ops::Constant{value}, is_float(dtype) ? DType::f32 : DType::i32, {}, {}), dtype);
}

NodeId Rewriter::as(NodeId x, DType dtype) {
  return node(x).dtype == dtype ? x : make(ops::Cast{}, dtype, node(x).shape, {x});
}

NodeId Rewriter::permuted(NodeId x, const Dims& order) {
  Dims shape;
  for (const int64_t axis : order) shape.push_back(node(x).shape[axis]);
  return make(ops::Permute{order}, node(x).dtype, shape, {x});
}

NodeId Rewriter::joined(const std::vector<NodeId>& pieces, int64_t axis) {
  Dims shape = node(pieces[0]).shape;
  shape[axis] = 0;
  for (const NodeId piece : pieces) shape[axis] += node(piece).shape[axis];
  return make(ops::Concat{axis}, node(pieces[0]).dtype, shape, pieces);
}

void Rewriter::in_order(const std::function<void(NodeId)>& emit) {
  const auto is_ready = [&](NodeId old) {
    return std::ranges::none_of(source_.nodes[old].inputs, [&](NodeId input) { return (*this)[input] == kNoNode; });
  };
  std::vector<NodeId> waiting;
  for (NodeId old = 0; old < count_nodes(source_); ++old) {
    waiting.push_back(old);
    for (auto next = waiting.end(); (next = std::ranges::find_if(waiting, is_ready)) != waiting.end();) {
      const NodeId ready = *next;
      waiting.erase(next);
      emit(ready);
    }
  }
}

Function Rewriter::finish() {
  Function result{source_.name,    std::move(nodes_),   source_.inputs,
                  source_.outputs, source_.assignments, source_.effects};
  for (NodeId& id : result.effects) id = replacements_[id];
  for (auto& [name, id] : result.outputs) id = replacements_[id];
  for (auto& [state, id] : result.assignments) id = replacements_[id];
  return result;
}

std::vector<NodeId> roots_of(const Function& function) {
  std::vector<NodeId> roots = function.effects;
  for (const auto& [state, id] : function.assignments) roots.push_back(id);
  for (const auto& [name, id] : function.outputs) roots.push_back(id);
  return roots;
}

std::vector<int> count_uses(const Function& function) {
  std::vector<int> uses(function.nodes.size());
  for (const Node& node : function.nodes) {
    for (const NodeId input : node.inputs) ++uses[input];
  }
  for (const NodeId root : roots_of(function)) ++uses[root];
  return uses;
}

std::vector<bool> find_backward(const Function& function) {
  std::vector<bool> is_backward(function.nodes.size());
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    is_backward[id] = (node.origin.phase != Phase::forward && !is_stored_source(node.op)) ||
                      std::ranges::any_of(node.inputs, [&](NodeId input) -> bool { return is_backward[input]; });
  }
  return is_backward;
}

bool is_narrow_layer(const Function& function, const Node& node) {
  if (!node.is_plain_matmul() || node.addend() != kNoNode) return false;
  const Node& matrix = function.nodes[node.inputs[1]];
  return matrix.rank() == 2 && matrix.dtype == node.dtype && size_of(node.dtype) == 2;
}

NodeId base_of(const Function& function, NodeId id) {
  while (is_view(function.nodes[id].op)) id = function.nodes[id].inputs[0];
  return id;
}

}  // namespace scoria::inline compiler
