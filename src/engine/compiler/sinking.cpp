// Moves a matmul past smaller ones, to just before the work that reads it.
//
// Only what directly follows a matmul can become its epilogue. In v = x Wv + sigmoid(x Wg) * e, the small product of
// the gate comes between x Wv and the sum, which would then be a kernel that reads v and writes it again.
#include <algorithm>

#include "engine/compiler/passes.h"
#include "engine/compiler/rewriter.h"

namespace scoria::inline compiler {
namespace {

// In nodes. It keeps the pass linear.
constexpr NodeId kFarthestReader = 128;

// The matmul with the casts and reshapes that lead to its reader. Empty if it should stay.
std::vector<NodeId> chain_to_sink(const Function& function, NodeId matmul, const std::vector<int>& uses) {
  const int64_t elements = function.nodes[matmul].elements();
  std::vector<NodeId> chain{matmul};
  bool passes_matmul = false;
  for (NodeId id = matmul + 1; id < std::min(matmul + kFarthestReader, count_nodes(function)); ++id) {
    const Node& node = function.nodes[id];
    if (std::ranges::find(node.inputs, chain.back()) == node.inputs.end()) {
      if (is_library(node.op) && (!node.is<ops::Matmul>() || node.elements() >= elements)) break;
      passes_matmul |= node.is<ops::Matmul>();
      continue;
    }
    if (uses[chain.back()] > 1) break;
    if (node.is<ops::Scalar>() && node.elements() == elements && passes_matmul) return chain;
    if (!node.is<ops::Reshape>() && !node.is<ops::Cast>()) break;
    chain.push_back(id);
  }
  return {};
}

}  // namespace

Function sink_matmuls(const Function& function) {
  const std::vector<int> uses = count_uses(function);
  Rewriter out(function);
  std::vector<bool> is_sunk(function.nodes.size());
  const auto emit = [&](const auto& self, NodeId id) -> void {
    for (const NodeId input : function.nodes[id].inputs) {
      if (out[input] == kNoNode) self(self, input);
    }
    out.keep(id);
  };
  for (NodeId id = 0; id < count_nodes(function); ++id) {
    if (is_narrow_layer(function, function.nodes[id])) {
      for (const NodeId link : chain_to_sink(function, id, uses)) is_sunk[link] = true;
    }
    if (!is_sunk[id]) emit(emit, id);
  }
  return out.finish();
}

}  // namespace scoria::inline compiler
