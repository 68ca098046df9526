#pragma once

#include <optional>

#include "engine/graph/graph.h"

namespace scoria::inline compiler {

// Where a view's elements lie in the dense tensor behind it, in elements.
struct Strided {
  int64_t offset = 0;
  Dims strides;
};

Dims dense_strides(const Dims& shape);
// For one permute, broadcast or slice, given where its input's elements lie.
Strided through_view(const Node& view, const Node& input, const Strided& of_input);

// A library operand with its axes merged into those that the operation has: (batch, row, column) for a matrix,
// (batch, position, head, channel) for heads, and one for what must be dense. None if strides cannot describe it.
std::optional<Strided> operand_layout(const Function& function, const Node& node, size_t input);

}  // namespace scoria::inline compiler
