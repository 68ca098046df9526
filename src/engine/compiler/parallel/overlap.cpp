#include "engine/compiler/parallel/overlap.h"

#include <array>

#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {

void take_turns(const Function& function, std::span<const NodeId> first, std::span<const NodeId> second,
                const std::function<void(int line, NodeId)>& visit) {
  std::array lines{first, second};
  for (int line = 0; !lines[0].empty() || !lines[1].empty(); line = 1 - line) {
    std::span<const NodeId>& left = lines.at(line);
    // A turn has some work of its own, or it would hide nothing.
    for (bool has_worked = false; !left.empty();) {
      const Node& node = function.nodes[left.front()];
      visit(line, left.front());
      left = left.subspan(1);
      if (has_worked && node.is<ops::Collective>()) break;
      has_worked |= !node.is<ops::Collective>() && !is_view(node.op);
    }
  }
}

Function overlap_halves(const Function& function) {
  Rewriter out(function);
  // The second half may read what was first made for the other, such as a gathered weight.
  const auto emit = [&](const auto& self, NodeId id) -> void {
    if (out[id] != kNoNode) return;
    for (const NodeId input : function.nodes[id].inputs) self(self, input);
    out.keep(id);
  };
  std::array<std::vector<NodeId>, 2> halves;
  const auto finish_pair = [&] {
    take_turns(function, halves[0], halves[1], [&](int, NodeId id) { emit(emit, id); });
    halves = {};
  };
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const int half = function.nodes[id].origin.half;
    if (half == 0 && !halves[1].empty()) finish_pair();
    // What belongs to neither stays beside its neighbours.
    halves.at(half >= 0 ? half : halves[1].empty() ? 0 : 1).push_back(id);
  }
  finish_pair();
  return out.finish();
}

}  // namespace scoria::inline compiler
