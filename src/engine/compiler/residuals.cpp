// Keeps the residual stream of a model's blocks, and its gradient, in bf16.
//
// In x + f(norm(x)), x waits in memory while f runs, and backward its gradient waits in the same way. Each is written
// once and read twice a branch, which in f32 is a quarter of a transformer's traffic. The branch reads x rounded to
// bf16 and gives a result in bf16, so rounding the sum adds an error of the size that is there already.
//
// The stream is found by its use. It is an element-wise result of products or embeddings that
//   - is an operand of a product, and is read again after that product, or
//   - passes from one block to another, towards a product or as a gradient.
// The gradient that ends in such a model's embeddings is rounded too, before its rows are summed in f32.
// Sums along an axis and weight gradients are no such results, so they stay f32. So do outputs and state.
#include <algorithm>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

bool keeps_each_element(const Node& node, const Node& input) {
  return node.is<ops::Concat>() || is_view(node.op) || (is_elementwise(node.op) && node.shape == input.shape);
}

// A product over several axes sums over the batch, whatever its phase says.
bool makes_activation(const Function& function, const Node& node) {
  if (node.is<ops::Result>()) return function.nodes[node.inputs[0]].is<ops::AttentionBackward>();
  if (node.origin.phase == Phase::weight_gradient || node.sums_expert_rows() ||
      (node.is<ops::Matmul>() && node.as<ops::Matmul>().inner_axes > 1))
    return false;
  return node.is_product() || node.is_attention() || node.is<ops::Take>();
}

std::vector<bool> find_activations(const Function& function) {
  std::vector<bool> is_activation(function.nodes.size());
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    is_activation[id] = makes_activation(function, node) || std::ranges::any_of(node.inputs, [&](NodeId input) {
                          return is_activation[input] && keeps_each_element(node, function.nodes[input]);
                        });
  }
  return is_activation;
}

// By readers of its own direction. What backward reads of forward is left to `recompute`.
struct StreamUse {
  NodeId first_product = INT32_MAX;  // That it reaches element by element.
  NodeId last_reader = kNoNode;      // Of the scalar operations.
  bool changes_block = false;
  bool is_scattered = false;
};

std::vector<bool> find_residuals(const Function& function) {
  const std::vector<bool> is_activation = find_activations(function), is_backward = find_backward(function);
  std::vector<StreamUse> uses(function.nodes.size());
  std::vector<bool> is_residual(function.nodes.size());
  const bool has_blocks = std::ranges::any_of(function.nodes, [](const Node& node) { return node.origin.block >= 0; });
  for (NodeId id = count_nodes(function) - 1; id >= 0; --id) {
    const Node& node = function.nodes[id];
    const StreamUse own = uses[id];
    const bool is_gradient = node.origin.phase == Phase::backward;  // Unlike an optimizer's work on one.
    const bool is_skipped = node.origin.block >= 0 && own.last_reader > own.first_product;
    const bool is_passed_on = own.changes_block && (is_gradient || own.first_product < INT32_MAX);
    is_residual[id] = node.is<ops::Scalar>() && node.dtype == DType::f32 && is_activation[id] &&
                      (is_skipped || is_passed_on || own.is_scattered);
    if (node.is<ops::ScatterAdd>() && is_gradient && has_blocks)
      uses[base_of(function, node.inputs[1])].is_scattered = true;
    for (const NodeId input : node.inputs) {
      const Node& x = function.nodes[input];
      StreamUse& use = uses[input];
      if (is_backward[input] != is_backward[id]) continue;
      if (node.is_product() || node.is_attention()) use.first_product = std::min(use.first_product, id);
      if (!keeps_each_element(node, x)) continue;
      use.first_product = std::min(use.first_product, own.first_product);
      use.last_reader = std::max(use.last_reader, node.is<ops::Scalar>() ? id : own.last_reader);
      use.changes_block |= (node.origin.block != x.origin.block && std::max(node.origin.block, x.origin.block) >= 0) ||
                           (is_view(node.op) && own.changes_block);
    }
  }
  return is_residual;
}

}  // namespace

Function round_residuals(const Function& function) {
  const std::vector<bool> is_residual = find_residuals(function);
  Rewriter out(function);
  std::vector<NodeId> narrow(function.nodes.size(), kNoNode), widened = narrow;
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& old = function.nodes[id];
    Node node = out.translated(id);
    // The first reader widens it, so that what a pipeline sends and a block keeps is the narrow one.
    out.set_origin(old.origin);
    for (size_t i = 0; i < old.inputs.size(); ++i) {
      const NodeId input = old.inputs[i];
      if (!is_residual[input]) continue;
      if (widened[input] == kNoNode) widened[input] = out.as(narrow[input], DType::f32);
      node.inputs[i] = widened[input];
    }
    out[id] = out.add(node);
    if (is_residual[id]) narrow[id] = out.cast(out[id], DType::bf16);
  }
  return out.finish();
}

}  // namespace scoria::inline compiler
