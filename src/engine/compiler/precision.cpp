#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::inline compiler {
namespace {

bool is_log_sum(const Function& function, NodeId id) {
  const Node& node = function.nodes[id];
  return node.is<ops::Result>() && function.nodes[node.inputs[0]].is<ops::Attention>();
}

bool takes_narrow_operands(const Node& node) { return (node.is_product() && !node.stays_f32()) || node.is_attention(); }
bool is_matmul(const Node& node) { return node.is<ops::Matmul>() || node.is<ops::ExpertMatmul>(); }

bool can_be_narrowed(const Function& function, NodeId id) {
  const DType dtype = function.nodes[id].dtype;
  return is_float(dtype) && !is_float8(dtype);
}

// The sums that accumulate_in_place will fold matmuls into.
std::vector<bool> find_summed(const Function& function) {
  std::vector<bool> summed(function.nodes.size());
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    if (!is_scalar_op(node, ScalarOp::add)) continue;
    const auto is_term = [&](NodeId input) { return is_matmul(function.nodes[input]) || summed[input]; };
    const NodeId a = node.inputs[0], b = node.inputs[1];
    if (is_term(a) && is_term(b)) summed[a] = summed[b] = summed[id] = true;
  }
  return summed;
}

}  // namespace

Function use_narrow_operands(const Function& function, DType type, bool as_gpu) {
  // On a GPU, adding into an f32 sum moves more bytes than reading the terms in 16 bits.
  const bool wide_sums = !as_gpu;
  const DType held = type == DType::f16 && !as_gpu ? DType::f32 : type;
  // The cast goes below any views and right after its input, so that it fuses with the producer and is shared.
  std::vector<bool> needed_narrow(function.nodes.size());
  for (NodeId id = count_nodes(function) - 1; id >= 0; --id) {
    const Node& node = function.nodes[id];
    if (!takes_narrow_operands(node) && !(is_view(node.op) && needed_narrow[id])) continue;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.takes_log_sum_at(i)) needed_narrow[node.inputs[i]] = can_be_narrowed(function, node.inputs[i]);
    }
  }
  const std::vector<bool> summed = find_summed(function);
  Rewriter out(function);
  std::vector<NodeId> narrow(function.nodes.size(), kNoNode), computed = narrow;
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& old = function.nodes[id];
    Node node = out.translated(id);
    bool is_rounded = false;
    if (takes_narrow_operands(old) || old.is<ops::Result>()) {
      for (size_t i = 0; i < old.inputs.size(); ++i) {
        if (narrow[old.inputs[i]] != kNoNode && !old.takes_log_sum_at(i)) node.inputs[i] = narrow[old.inputs[i]];
      }
      if (old.is<ops::Result>()) node.inputs[0] = computed[old.inputs[0]];
      const bool stays_wide =
          is_matmul(old)
              ? (wide_sums && summed[id]) || old.sums_expert_rows() || old.origin.phase == Phase::weight_gradient
              : is_log_sum(function, id) || old.is_convolution(ConvolutionRole::weight_gradient);
      is_rounded = !stays_wide;
      if (is_rounded) node.dtype = held;
    }
    const NodeId added = computed[id] = out.add(node);
    out[id] = out.cast(is_rounded ? out.cast(added, type) : added, old.dtype);
    if (is_view(old.op) && needed_narrow[id]) {
      narrow[id] = out.derive(old.op, {narrow[old.inputs[0]]}, old.shape);
    } else if (needed_narrow[id] || node.dtype == type) {
      narrow[id] = out.cast(out.cast(added, type), held);
    }
  }
  return simplify(out.finish());
}

namespace {

// `choose` may give a node other inputs from `narrow`, which has the same values in 16 bits for each cast that
// `widens`, and for the views of it.
Function skip_widening(const Function& function, const std::function<bool(const Node& cast)>& widens,
                       const std::function<void(const Rewriter&, const std::vector<NodeId>& narrow, Node&)>& choose) {
  Rewriter out(function);
  std::vector<NodeId> narrow(function.nodes.size(), kNoNode);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& old = function.nodes[id];
    Node node = out.translated(id);
    std::vector<NodeId> of_inputs;
    of_inputs.reserve(old.inputs.size());
    for (const NodeId input : old.inputs) of_inputs.push_back(narrow[input]);
    choose(out, of_inputs, node);
    out[id] = out.add(node);
    if (old.is<ops::Cast>() && old.dtype == DType::f32 && widens(old)) {
      narrow[id] = node.inputs[0];
    } else if (is_view(old.op) && of_inputs[0] != kNoNode) {
      narrow[id] = out.derive(old.op, {of_inputs[0]}, old.shape);
    }
  }
  return prune(out.finish());
}

}  // namespace

Function use_stored_weights(const Function& function) {
  const auto widens = [&](const Node& cast) {
    return function.nodes[cast.inputs[0]].dtype == DType::bf16 &&
           function.nodes[base_of(function, cast.inputs[0])].is<ops::State>();
  };
  return skip_widening(function, widens, [](const Rewriter& /*out*/, const std::vector<NodeId>& narrow, Node& node) {
    if (node.is<ops::Matmul>() && narrow[1] != kNoNode) node.inputs[1] = narrow[1];
  });
}

Function use_stored_float8(const Function& function) {
  const auto widens = [&](const Node& cast) {
    return function.nodes[cast.inputs[0]].dtype == DType::e4m3 &&
           function.nodes[base_of(function, cast.inputs[0])].is<ops::State>();
  };
  return skip_widening(function, widens, [](const Rewriter& /*out*/, const std::vector<NodeId>& narrow, Node& node) {
    if (node.is<ops::Matmul>() && narrow[0] != kNoNode && narrow[1] != kNoNode)
      std::copy_n(narrow.begin(), 2, node.inputs.begin());
  });
}

Function use_stored_operands(const Function& function) {
  const auto widens = [&](const Node& cast) { return size_of(function.nodes[cast.inputs[0]].dtype) == 2; };
  return skip_widening(function, widens, [](const Rewriter& out, const std::vector<NodeId>& narrow, Node& node) {
    if (node.is_product() && narrow[0] != kNoNode && narrow[1] != kNoNode &&
        out.node(narrow[0]).dtype == out.node(narrow[1]).dtype)
      std::copy_n(narrow.begin(), 2, node.inputs.begin());
    if (node.is<ops::ScatterAdd>() && narrow[1] != kNoNode && out.node(narrow[1]).dtype == DType::bf16)
      node.inputs[1] = narrow[1];
  });
}

}  // namespace scoria::inline compiler
