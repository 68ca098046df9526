#pragma once

#include "engine/compiler/parallel/collectives.h"
#include "engine/compiler/rewriter.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::inline compiler {

// Adds the nodes that the passes across ranks are made of. They all get the origin that was last set.
class RankRewriter : public Rewriter {
 public:
  using Rewriter::Rewriter;

  NodeId filled(DType dtype, const Dims& shape, double value);
  NodeId shaped(NodeId x, const Dims& shape);
  NodeId swapped(NodeId x, int axis, int other);
  NodeId slice(NodeId x, int axis, int64_t start, int64_t length);
  NodeId concat(const std::vector<NodeId>& pieces, int axis);
  // With the shape and type of its first operand.
  NodeId apply(ScalarOp op, const std::vector<NodeId>& operands);
  NodeId plus(NodeId x, double number);
  // Zeros unless `keeps`, by the same kernel either way.
  NodeId kept_if(NodeId x, bool keeps);

  // `rows` is the result's extent along axis 0, for a gather or a scatter.
  NodeId collective(CollectiveKind kind, NodeId x, RankGroup group, int64_t units = 1, int64_t rows = 0);
  NodeId all_reduce_in_place(NodeId x, RankGroup group);
  NodeId send(NodeId x, int from, int to);
  NodeId receive(const Node& like, int from, int to);
};

}  // namespace scoria::inline compiler
