#pragma once

// How a cut through one dimension, such as the batch, passes through each operation.

#include <optional>

#include "engine/graph/graph.h"

namespace scoria::inline compiler {

// The cut dimension lies in `axis`, whose extent is outer * (the dimension's) * inner.
// A negative axis means that the node sums over it, so that each block gives a term of the whole result.
struct Split {
  int axis = 0;
  int64_t outer = 1, inner = 1;

  bool is_partial() const { return axis < 0; }
  bool operator==(const Split&) const = default;
};

class SplitRules {
 public:
  // `extent` is that of the cut dimension.
  SplitRules(const Function& function, int64_t extent) : function_(function), extent_(extent) {}

  // The node's split when one input is split as given, if the node can work on such blocks.
  std::optional<Split> of_result(const Node& node, size_t input, Split split) const;
  // The split that a split node needs of one input. None: it needs all of it.
  std::optional<Split> of_input(const Node& node, size_t input, Split split) const;

 private:
  std::optional<Split> reshaped(const Dims& from, Split split, const Dims& to) const;

  const Function& function_;
  int64_t extent_;
};

}  // namespace scoria::inline compiler
