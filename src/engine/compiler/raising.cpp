// Moves the work on a result up to the operation that makes it, past other library operations.
//
// Only what directly follows an operation can become its epilogue. A model may make query, key and value before it
// rotates any, and the gradient of a gate on the values has a matmul that comes before those of query and key.
// Only work that comes to an end is moved: in a rounding, a reduction or a concatenation. The rest is not stored, and
// so is done where it is read.
#include <algorithm>
#include <set>
#include <utility>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

// In nodes. It keeps the pass linear.
constexpr NodeId kFarthestRaised = 256;

bool is_an_end(const Node& node) {
  return node.is<ops::Reduce>() || node.is<ops::Concat>() || (node.is<ops::Cast>() && size_of(node.dtype) <= 2);
}

std::pair<int32_t, bool> part_of(const Node& node) { return {node.origin.block, node.origin.phase == Phase::forward}; }

// Those that need no later library operation.
std::vector<NodeId> ends_after(const Function& function, NodeId operation) {
  std::set<NodeId> following{operation}, blocked;
  std::vector<NodeId> ends;
  for (NodeId id = operation + 1; id < std::min(operation + kFarthestRaised, count_nodes(function)); ++id) {
    const Node& node = function.nodes[id];
    const auto reads = [&](const std::set<NodeId>& nodes) {
      return std::ranges::any_of(node.inputs, [&](NodeId input) { return nodes.contains(input); });
    };
    // The results of another block or pass would be kept alive, or lie in another stage of a pipeline.
    const bool is_foreign = reads(following) && part_of(node) != part_of(function.nodes[operation]);
    if ((is_library(node.op) && !node.is<ops::Result>()) || reads(blocked) || is_foreign) {
      blocked.insert(id);
    } else if (reads(following)) {
      following.insert(id);
      if (is_an_end(node)) ends.push_back(id);
    }
  }
  return ends;
}

}  // namespace

Function raise_epilogues(const Function& function) {
  Rewriter out(function);
  const auto emit = [&](const auto& self, NodeId id) -> void {
    if (out[id] != kNoNode) return;
    for (const NodeId input : function.nodes[id].inputs) self(self, input);
    out.keep(id);
  };
  std::vector<NodeId> waiting;  // For the next library operation, so that all else keeps its order.
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    const Node& node = function.nodes[id];
    if (is_library(node.op) && !node.is<ops::Result>()) {
      for (const NodeId end : std::exchange(waiting, {})) emit(emit, end);
    }
    emit(emit, id);
    const bool is_layer = node.is<ops::Matmul>() && node.origin.phase != Phase::weight_gradient &&
                          size_of(function.nodes[node.inputs[0]].dtype) <= 2;
    if (is_layer || node.is<ops::AttentionBackward>()) waiting = ends_after(function, id);
  }
  return out.finish();
}

}  // namespace scoria::inline compiler
