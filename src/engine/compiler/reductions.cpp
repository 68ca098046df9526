#include <cmath>

#include "engine/compiler/fusion.h"
#include "engine/compiler/grouping.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

// How many elements each result of the first half should combine; 1 to leave the reduction whole.
int64_t first_half_length(const Node& node, const Node& input, bool for_gpu) {
  const auto [outer, length, inner] = reduction_extents(node, input);
  if (outer >= kEnoughRows || input.elements() <= kSmallWork) return 1;
  const auto fits = [&](int64_t part) { return length % part == 0 && outer * (length / part) >= kEnoughRows; };
  // The last axis is the row that neighbouring operations work on.
  if (inner == 1 && input.shape.back() >= 16 && fits(input.shape.back())) return input.shape.back();
  // A GPU thread walks a column alone, so there the two halves should be about as long.
  const int64_t of_columns = for_gpu ? std::max<int64_t>(16, std::llround(std::sqrt(length))) : 16;
  int64_t part = inner == 1 ? 4096 : of_columns;
  while (part > 1 && !fits(part)) --part;
  return part;
}

}  // namespace

Function split_reductions(const Function& function, bool for_gpu) {
  Rewriter out(function);
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    const int64_t part = node.is<ops::Reduce>() ? first_half_length(node, function.nodes[node.inputs[0]], for_gpu) : 1;
    if (part == 1) {
      out.keep(id);
      continue;
    }
    const auto [outer, length, inner] = reduction_extents(node, function.nodes[node.inputs[0]]);
    const NodeId rows = out.reshape(out[node.inputs[0]], {outer, length / part, part, inner});
    const ReduceOp op = node.as<ops::Reduce>().op;
    const NodeId first = out.derive(ops::Reduce{op, 2, 3}, {rows}, {outer, length / part, 1, inner});
    out[id] = out.reshape(out.derive(ops::Reduce{op, 1, 2}, {first}, {outer, 1, 1, inner}), node.shape);
  }
  return out.finish();
}

}  // namespace scoria::inline compiler
