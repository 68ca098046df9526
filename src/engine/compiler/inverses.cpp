// Lets the backward pass get an operation's input back from its result.
//
// A weight's gradient needs the operand y = f(x) of its product, and the gradient of f needs x. Keeping both doubles
// their memory, and keeping x means writing y a second time. Where f can be undone, y serves for both:
//
//   y = x * r, with r = rsqrt(...) for each row    x = y / r      every norm that has no gain
//   y = x * x, with x = relu(...) or abs(...)      x = sqrt(y)
//
// bf16 has the exponents of f32, and neither inverse magnifies a relative error. So x comes back as exact as if it had
// been stored in bf16 itself. An x that follows from what backward reads anyway is left to be computed again.
#include <algorithm>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::inline compiler {
namespace {

struct Inverse {
  NodeId result = kNoNode;  // y, in bf16.
  NodeId scale = kNoNode;   // r. None for a square.
};

// Whether a node can be computed element by element from smaller ones, and from those that backward reads.
std::vector<bool> find_at_hand(const Function& function, const std::vector<bool>& is_backward) {
  std::vector<bool> is_read(function.nodes.size()), is_at_hand = is_read;
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    for (const NodeId input : function.nodes[id].inputs) is_read[input] = is_read[input] || is_backward[id];
  }
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    is_at_hand[id] = is_elementwise(node.op) && std::ranges::all_of(node.inputs, [&](NodeId input) {
                       return is_read[input] || is_at_hand[input] || function.nodes[input].elements() < node.elements();
                     });
  }
  return is_at_hand;
}

// By x.
std::vector<Inverse> find_inverses(const Function& function, const std::vector<bool>& is_backward) {
  const auto is = [&](NodeId id, ScalarOp op) { return is_scalar_op(function.nodes[id], op); };
  std::vector<Inverse> inverses(function.nodes.size());
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    if (is_backward[id] || !(node.is_product() || node.is_attention())) continue;
    for (const NodeId operand : node.inputs) {
      const NodeId result = base_of(function, operand);
      const Node& cast = function.nodes[result];
      if (!cast.is<ops::Cast>() || cast.dtype != DType::bf16) continue;
      const NodeId y = cast.inputs[0];
      const std::vector<NodeId>& inputs = function.nodes[y].inputs;
      if (is(y, ScalarOp::square) && (is(inputs[0], ScalarOp::relu) || is(inputs[0], ScalarOp::abs)))
        inverses[inputs[0]] = {result};
      for (size_t i = 0; is(y, ScalarOp::multiply) && i < 2; ++i) {
        const NodeId x = inputs[i], scale = inputs[1 - i];
        if (is(scale, ScalarOp::rsqrt) && function.nodes[scale].elements() < cast.elements() &&
            function.nodes[x].shape == cast.shape)
          inverses[x] = {result, scale};
      }
    }
  }
  return inverses;
}

NodeId undo(Rewriter& out, const Inverse& inverse) {
  const auto apply = [&](ScalarOp op, NodeId like, const std::vector<NodeId>& inputs) {
    return out.make(ops::Scalar{op}, DType::f32, out.node(like).shape, inputs);
  };
  const NodeId y = out.as(out[inverse.result], DType::f32);
  if (inverse.scale == kNoNode) return apply(ScalarOp::sqrt, y, {y});
  const NodeId scale = out[inverse.scale];
  return apply(ScalarOp::multiply, y, {y, apply(ScalarOp::divide, scale, {out.constant(DType::f32, 1), scale})});
}

}  // namespace

Function recover_inputs(const Function& function) {
  const std::vector<bool> is_backward = find_backward(function);
  const std::vector<Inverse> inverses = find_inverses(function, is_backward);
  const std::vector<bool> is_at_hand = find_at_hand(function, is_backward);
  Rewriter out(function);
  std::vector<NodeId> recovered(function.nodes.size(), kNoNode);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& old = function.nodes[id];
    Node node = out.translated(id);
    out.set_origin(old.origin);
    for (size_t i = 0; old.origin.phase == Phase::backward && i < old.inputs.size(); ++i) {
      const NodeId x = old.inputs[i];
      if (inverses[x].result == kNoNode || inverses[x].result > id || is_at_hand[x]) continue;
      if (recovered[x] == kNoNode) recovered[x] = undo(out, inverses[x]);
      node.inputs[i] = recovered[x];
    }
    out[id] = out.add(node);
  }
  return prune(out.finish());
}

}  // namespace scoria::inline compiler
