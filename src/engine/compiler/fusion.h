#pragma once

// From an optimized function to statements. Some nodes are stored; each of the rest is computed inside the statements
// that read it.

#include <map>
#include <vector>

#include "engine/graph/graph.h"

namespace scoria::inline compiler {

// An access has the locality L if, with both tensors cut into L equal parts, each part touches only its own
// counterpart. That then holds for every divisor of L too.
using Localities = std::map<int, int64_t>;

// Half of the widest access, and so of the columns that a GPU's epilogue sees at once.
constexpr int64_t kHalfVector = 4;

struct Statement {
  enum class Kind : uint8_t {
    map,      // target = its expression.
    reduce,   // target = the reduction of `value`.
    piece,    // A part of the concatenation `target` = `value`.
    commit,   // Copies `target` into the state that it is assigned to.
    library,  // Not generated.
  };
  Kind kind = Kind::map;
  NodeId target = kNoNode;
  NodeId value = kNoNode;
  int64_t start = 0;     // Of a piece, along the axis.
  NodeId position = 0;   // It runs after this node.
  Localities reads;      // By stored node.
  int64_t locality = 1;  // Of the write.
  int64_t elements = 0;  // That it visits.
  int64_t work = 0;
  std::vector<int> writes;  // Buffers. Only attention has more than one.
};

struct Fused {
  std::vector<bool> stored;  // By node.
  std::vector<Statement> statements;
};

// A CPU stores what is costly to compute again, and a GPU only what saves it memory traffic.
Fused fuse(const Function& function, bool for_gpu);

// A reduction's input as [outer, length, inner], reduced over the middle.
struct ReductionExtents {
  int64_t outer, length, inner;
};
inline ReductionExtents reduction_extents(const Node& node, const Node& input) {
  const auto& op = node.as<ops::Reduce>();
  return {product(input.shape, 0, op.first), product(input.shape, op.first, op.last),
          product(input.shape, op.last, input.rank())};
}

}  // namespace scoria::inline compiler
