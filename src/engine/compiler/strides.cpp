#include "engine/compiler/strides.h"

namespace scoria::inline compiler {
namespace {

// The same elements in the same order, under another shape.
std::optional<Strided> reshaped(const Dims& from, const Strided& layout, const Dims& to) {
  Strided result{layout.offset, dense_strides(to)};
  int64_t left = 1, stride = 1;  // Of the evenly spaced elements that the next axis of `to` takes from.
  size_t unread = from.size();
  for (size_t axis = to.size(); axis-- > 0;) {
    while (left % to[axis] != 0) {
      if (from[--unread] == 1) continue;
      if (left == 1) stride = layout.strides[unread];
      if (layout.strides[unread] != stride * left) return std::nullopt;
      left *= from[unread];
    }
    if (to[axis] > 1) result.strides[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return result;
}

std::optional<Strided> layout_of(const Function& function, NodeId id) {
  const Node& node = function.nodes[id];
  if (!is_view(node.op)) return Strided{0, dense_strides(node.shape)};
  const Node& input = function.nodes[node.inputs[0]];
  const auto inner = layout_of(function, node.inputs[0]);
  if (!inner) return std::nullopt;
  return node.is<ops::Reshape>() ? reshaped(input.shape, *inner, node.shape) : through_view(node, input, *inner);
}

}  // namespace

Dims dense_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Strided through_view(const Node& view, const Node& input, const Strided& of_input) {
  if (const auto* slice = std::get_if<ops::Slice>(&view.op))
    return {of_input.offset + slice->start * of_input.strides[slice->axis], of_input.strides};
  Strided result{of_input.offset, Dims(view.rank())};
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int64_t source = view.is<ops::Permute>() ? view.as<ops::Permute>().order[axis] : axis;
    if (input.shape[source] > 1) result.strides[axis] = of_input.strides[source];
  }
  return result;
}

std::optional<Strided> operand_layout(const Function& function, const Node& node, size_t input) {
  const Node& x = function.nodes[node.inputs[input]];
  const auto layout = layout_of(function, node.inputs[input]);
  if (!layout) return std::nullopt;
  if (node.is<ops::Matmul>() && input < 2) {
    const int64_t batch = node.as<ops::Matmul>().batch_axes, inner = node.as<ops::Matmul>().inner_axes;
    const int64_t columns = input == 0 ? x.rank() - inner : batch + inner;
    return reshaped(
        x.shape, *layout,
        {product(x.shape, 0, batch), product(x.shape, batch, columns), product(x.shape, columns, x.rank())});
  }
  if (node.is<ops::GroupedMatmul>() && input < 2)
    return x.rank() == 3 ? layout : Strided{layout->offset, {0, layout->strides[0], layout->strides[1]}};
  if (node.is<ops::Loop>() && layout->offset != 0) return std::nullopt;  // Its body counts on aligned memory.
  const bool is_heads = node.is_attention() && (input < 3 || (input == 5 && node.is<ops::AttentionBackward>()));
  const auto merged = reshaped(x.shape, *layout, is_heads ? x.shape : Dims{x.elements()});
  return merged && merged->strides.back() == 1 ? merged : std::nullopt;
}

}  // namespace scoria::inline compiler
