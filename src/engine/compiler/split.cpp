#include "engine/compiler/split.h"

#include "engine/graph/rules.h"

namespace scoria::inline compiler {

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
  if (node.is<ops::Reshape>()) return reshaped(function_.nodes[node.inputs[0]].shape, split, node.shape);
  const Label axis = rules_of(function_, node)->label(input, split.axis);
  return axis ? std::optional(Split{*axis, split.outer, split.inner}) : std::nullopt;
}

std::optional<Split> SplitRules::of_input(const Node& node, size_t input, Split split) const {
  const Node& x = function_.nodes[node.inputs[input]];
  if (node.is<ops::Reshape>()) return reshaped(node.shape, split, x.shape);
  const std::unique_ptr<Rules> rules = rules_of(function_, node);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (rules->label(input, axis) == split.axis) return Split{axis, split.outer, split.inner};
  }
  return std::nullopt;
}

}  // namespace scoria::inline compiler
