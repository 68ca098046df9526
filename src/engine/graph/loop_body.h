#pragma once

// A loop's body is a function of one turn, with no state. Its first nodes are its inputs: the turn's index, and then
// one for each input of the loop, which for a sequence is its slice at that index. Its outputs are numbered: the next
// carries, then the carries as they came in, then any others.
//
// A loop has a node for each output that is wanted, all with the same inputs. Each gives the last value of a carry, or
// else the values of all turns along a first axis. So passes see plain ops of one result, until `merge_loops`.

#include <set>

#include "engine/graph/graph.h"

namespace scoria {

constexpr int kDeepestLoop = 4;

std::string stored_body(const Function& body);
// As it was recorded.
Function body_of(const ops::Loop& loop);
// For the shapes of the node's inputs, which passes may have cut since.
Function fitted_body(const Function& function, const Node& loop);
inline NodeId output_of(const Function& body, int number) { return body.outputs.at(std::to_string(number)); }

// Groups the axes of a body's nodes that must be cut together, as the batch's are.
class AxisGroups {
 public:
  AxisGroups(const Function& body, int carries);

  int group_of(NodeId id, int axis) const { return root(id * kMostAxes + axis); }
  // Whether a turn can work on any part of it, and needs nothing of the rest.
  bool can_cut(int group) const { return !uncuttable_.contains(group); }

 private:
  static constexpr int kMostAxes = 8;

  int root(int place) const;
  void join(NodeId a, int a_axis, NodeId b, int b_axis) { parents_[group_of(a, a_axis)] = group_of(b, b_axis); }
  // Gives the axes that the node needs whole.
  std::vector<std::pair<NodeId, int>> follow(const Function& body, NodeId id);

  mutable std::vector<int> parents_;
  std::set<int> uncuttable_;
};

}  // namespace scoria
