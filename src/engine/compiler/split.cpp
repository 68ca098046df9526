#include "engine/compiler/split.h"

#include <algorithm>

namespace scoria {

// As in einsum: the result's axis that an input's axis becomes, or a negative name for one that is summed over.
std::optional<int> SplitRules::label(const Node& node, size_t input, int axis) const {
  const auto only_if = [](bool condition, int64_t value) {
    return condition ? std::optional(static_cast<int>(value)) : std::nullopt;
  };
  const Node& x = function_.nodes[node.inputs[input]];
  switch (node.op) {
    case Op::permute:
      return only_if(true, std::ranges::find(node.ints, axis) - node.ints.begin());
    case Op::slice:
    case Op::concat:
    case Op::gather:
      return only_if(axis != node.ints[0], axis);
    case Op::take:
      return input == 1 ? axis : only_if(axis > 0, node.rank() - x.rank() + axis);
    case Op::scatter_add:
      if (input == 1 && axis >= function_.nodes[node.inputs[0]].rank())
        return only_if(node.addend() == kNoNode, node.rank() - x.rank() + axis);
      return only_if(axis < function_.nodes[node.inputs[0]].rank() && !node.is_scatter_max(), -1 - axis);
    case Op::reduce:
      if (axis < node.ints[1] || axis >= node.ints[2]) return axis;
      return only_if(node.is_sum(), -1 - axis);
    case Op::matmul: {
      const int64_t first_inner = input == 0 ? x.rank() - node.ints[1] : node.ints[0];
      if (axis < first_inner) return axis;
      return only_if(true, axis < first_inner + node.ints[1] ? first_inner - axis - 1 : node.rank() - x.rank() + axis);
    }
    case Op::convolution:
      if (node.is_convolution(ConvolutionRole::weight_gradient)) return only_if(axis == 0, -1);
      return only_if(axis == 0 && input == 0, 0);
    case Op::first_occurrence:
    case Op::collective:
      return std::nullopt;
    case Op::attention:
    case Op::attention_backward:
    case Op::result:
      return only_if(axis == 0, 0);
    default:
      return only_if(x.shape[axis] == node.shape[axis], axis);
  }
}

std::optional<Split> SplitRules::reshaped(const Dims& from, Split split, const Dims& to) const {
  int64_t outer = product(from, 0, split.axis) * split.outer;
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    if (to[axis] % (outer * extent_) == 0) return Split{axis, outer, to[axis] / (outer * extent_)};
    if (outer % to[axis] != 0) break;
    outer /= to[axis];
  }
  return std::nullopt;
}

std::optional<Split> SplitRules::of_result(const Node& node, size_t input, Split split) const {
  if (split.is_partial()) return std::nullopt;
  if (node.op == Op::reshape) return reshaped(function_.nodes[node.inputs[0]].shape, split, node.shape);
  const auto axis = label(node, input, split.axis);
  return axis ? std::optional(Split{*axis, split.outer, split.inner}) : std::nullopt;
}

std::optional<Split> SplitRules::of_input(const Node& node, size_t input, Split split) const {
  const Node& x = function_.nodes[node.inputs[input]];
  if (node.op == Op::reshape) return reshaped(node.shape, split, x.shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (label(node, input, axis) == split.axis) return Split{axis, split.outer, split.inner};
  }
  return std::nullopt;
}

}  // namespace scoria
