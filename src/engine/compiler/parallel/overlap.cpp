#include "engine/compiler/parallel/overlap.h"

#include <algorithm>
#include <array>

#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

bool is_heavy(const Node& node) {
  return node.is_product() || node.is<ops::GroupedMatmul>() || node.is<ops::Attention>() ||
         node.is<ops::AttentionBackward>();
}

struct Turn {
  size_t nodes = 0;
  int heavy = 0;
};

// As far as the next collective that follows some work, or until so many heavy nodes are done and another is due.
Turn next_turn(const Function& function, std::span<const NodeId> line, int most_heavy = INT32_MAX) {
  Turn turn;
  for (bool has_worked = false; turn.nodes < line.size();) {
    const Node& node = function.nodes[line[turn.nodes]];
    if (is_heavy(node) && turn.heavy == most_heavy) break;
    ++turn.nodes;
    turn.heavy += is_heavy(node) ? 1 : 0;
    if (has_worked && node.is<ops::Collective>()) break;
    has_worked |= !node.is<ops::Collective>() && !is_view(node.op);
  }
  return turn;
}

int light_turns_ahead(const Function& function, std::span<const NodeId> line) {
  int count = 0;
  for (Turn turn; !line.empty() && (turn = next_turn(function, line)).heavy == 0; ++count)
    line = line.subspan(turn.nodes);
  return count;
}

}  // namespace

// Exchanges often come in a chain with little between them, such as scatter, norm, gather. A line whose partner has n
// such light turns ahead spends its heavy nodes in n + 1 parts, so that each exchange of the chain has one beside it.
void take_turns(const Function& function, std::span<const NodeId> first, std::span<const NodeId> second,
                const std::function<void(int line, NodeId)>& visit, std::span<const NodeId> filler) {
  std::array lines{first, second};
  for (int line = 0; !lines[0].empty() || !lines[1].empty(); line = 1 - line) {
    const bool fills = line == 1 && lines[1].empty();
    std::span<const NodeId>& left = fills ? filler : lines.at(line);
    const int part = next_turn(function, left).heavy / (light_turns_ahead(function, lines.at(1 - line)) + 1);
    const size_t count = next_turn(function, left, fills ? 1 : std::max(part, 1)).nodes;
    for (const NodeId id : left.first(count)) visit(line, id);
    left = left.subspan(count);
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
