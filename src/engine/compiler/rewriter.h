#pragma once

#include <functional>
#include <vector>

#include "engine/graph/graph.h"

namespace scoria::inline compiler {

// Builds a new function from an old one. Ids are the new function's, unless named `old`.
class Rewriter {
 public:
  explicit Rewriter(const Function& source) : source_(source), replacements_(source.nodes.size(), kNoNode) {}

  // What stands for an old node.
  NodeId& operator[](NodeId old) { return replacements_[old]; }
  NodeId operator[](NodeId old) const { return replacements_[old]; }
  // An old node, with its inputs replaced.
  Node translated(NodeId old) const;
  NodeId keep(NodeId old) { return replacements_[old] = add(translated(old)); }

  const Node& node(NodeId id) const { return nodes_[id]; }
  NodeId add(Node node);
  // A node with the type and origin of its first input.
  NodeId derive(Op op, const std::vector<NodeId>& inputs, Dims shape);
  NodeId copy(NodeId x) { return derive(ops::Cast{}, {x}, node(x).shape); }
  NodeId cast(NodeId x, DType dtype);
  NodeId reshape(NodeId x, const Dims& shape) {
    return node(x).shape == shape ? x : derive(ops::Reshape{}, {x}, shape);
  }
  NodeId sum(NodeId a, NodeId b);

  // These give their nodes the origin that was last set, and not that of an input.
  void set_origin(Origin origin) { origin_ = origin; }
  NodeId make(Op op, DType dtype, Dims shape, std::vector<NodeId> inputs);
  NodeId constant(DType dtype, double value);
  NodeId as(NodeId x, DType dtype);
  NodeId permuted(NodeId x, const Dims& order);
  NodeId joined(const std::vector<NodeId>& pieces, int64_t axis);

  // Calls emit(old) for each old node in turn. If that leaves one without a replacement, its readers wait until a later
  // call gives it one.
  void in_order(const std::function<void(NodeId)>& emit);
  Function finish();

 private:
  const Function& source_;
  std::vector<NodeId> replacements_;
  std::vector<Node> nodes_;
  Origin origin_;
};

inline NodeId count_nodes(const Function& function) { return static_cast<NodeId>(function.nodes.size()); }
// The nodes that outputs, assignments and effects name.
std::vector<NodeId> roots_of(const Function& function);
// For each node, its uses as an input or a root.
std::vector<int> count_uses(const Function& function);
// For each node, whether it is part of a gradient or reads one.
std::vector<bool> find_backward(const Function& function);
// A matmul of rows with one matrix, all in 16 bits.
bool is_narrow_layer(const Function& function, const Node& node);
// The node behind any views.
NodeId base_of(const Function& function, NodeId id);

}  // namespace scoria::inline compiler
