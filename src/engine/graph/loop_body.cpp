#include "engine/graph/loop_body.h"

#include <numeric>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

// An axis of a reshape's input and one of its result begin together if the same number of elements lies outside both.
Label axis_after_reshape(const Dims& from, int axis, const Dims& to) {
  for (int other = 0; other < std::ssize(to); ++other) {
    if (to[other] > 1 && product(to, 0, other) == product(from, 0, axis)) return other;
  }
  return std::nullopt;
}

}  // namespace

int AxisGroups::root(int place) const {
  while (parents_[place] != place) place = parents_[place] = parents_[parents_[place]];
  return place;
}

std::vector<std::pair<NodeId, int>> AxisGroups::follow(const Function& body, NodeId id) {
  const Node& node = body.nodes[id];
  const std::unique_ptr<Rules> rules = rules_of(body, node);
  std::vector<std::pair<NodeId, int>> whole;
  std::vector<bool> is_free(node.rank(), node.is<ops::Input>() || node.is<ops::Broadcast>());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Dims& shape = body.nodes[node.inputs[i]].shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 1) continue;
      const Label label = node.is<ops::Reshape>() ? axis_after_reshape(shape, axis, node.shape) : rules->label(i, axis);
      if (label && *label >= 0) {
        join(node.inputs[i], axis, id, *label);
        is_free[*label] = true;
      } else {
        whole.emplace_back(node.inputs[i], axis);
      }
    }
  }
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (!is_free[axis]) whole.emplace_back(id, axis);
  }
  return whole;
}

AxisGroups::AxisGroups(const Function& body, int carries) : parents_(body.nodes.size() * kMostAxes) {
  std::iota(parents_.begin(), parents_.end(), 0);
  std::vector<std::pair<NodeId, int>> whole;
  for (NodeId id = 0; id < std::ssize(body.nodes); ++id) std::ranges::copy(follow(body, id), std::back_inserter(whole));
  for (int carry = 0; carry < carries; ++carry) {
    for (int axis = 0; axis < body.nodes[1 + carry].rank(); ++axis) join(1 + carry, axis, output_of(body, carry), axis);
  }
  for (const auto& [id, axis] : whole) uncuttable_.insert(group_of(id, axis));
  // Inputs and outputs must have just the dimension that is cut. Within, it may be the outer part of a longer axis.
  std::set<NodeId> outputs;
  for (const auto& [name, id] : body.outputs) outputs.insert(id);
  std::map<int, int64_t> extents;
  for (NodeId id = 0; id < std::ssize(body.nodes); ++id) {
    const Node& node = body.nodes[id];
    std::set<int> own;
    for (int axis = 0; axis < node.rank(); ++axis) {
      const int group = group_of(id, axis);
      if (node.is<ops::Input>()) extents.try_emplace(group, node.shape[axis]);
      const int64_t extent = extents.contains(group) ? extents[group] : 1;
      const bool is_outside = node.is<ops::Input>() || outputs.contains(id);
      if (extent == 1 || !own.insert(group).second ||
          (is_outside ? node.shape[axis] != extent : node.shape[axis] % extent != 0))
        uncuttable_.insert(group);
    }
  }
}

Function fitted_body(const Function& function, const Node& loop) {
  const auto& op = loop.as<ops::Loop>();
  Function body = body_of(op);
  const AxisGroups groups(body, op.carries);
  std::map<int, std::pair<int64_t, int64_t>> cuts;  // The extent now, and as recorded.
  for (int i = 0; i < std::ssize(loop.inputs); ++i) {
    const Dims &now = function.nodes[loop.inputs[i]].shape, &recorded = body.nodes[1 + i].shape;
    for (int axis = 0; axis < std::ssize(recorded); ++axis)
      cuts[groups.group_of(1 + i, axis)] = {now[now.size() - recorded.size() + axis], recorded[axis]};
  }
  for (NodeId id = 0; id < std::ssize(body.nodes); ++id) {
    Node& node = body.nodes[id];
    for (int axis = 0; axis < node.rank(); ++axis) {
      const auto cut = cuts.find(groups.group_of(id, axis));
      if (cut != cuts.end() && groups.can_cut(cut->first))
        node.shape[axis] = node.shape[axis] / cut->second.second * cut->second.first;
    }
    if (node.is<ops::Input>()) body.inputs[id].shape = node.shape;
  }
  return body;
}

}  // namespace scoria
