#pragma once

// From an optimized function to launches. Some nodes are stored; each of the rest is computed inside the statements
// that read it. Statements that work on the same rows then share a kernel.

#include <map>
#include <vector>

#include "graph/graph.h"

namespace scoria {

// A kernel with this many independent rows can be shared among threads.
constexpr int64_t kEnoughRows = 32;
// The longest row that a GPU workgroup holds in its registers.
constexpr int64_t kTeamElements = 8192;
// Element operations that are not worth sharing.
constexpr int64_t kSmallWork = 16384;

// An access has the locality L if, with both tensors cut into L equal parts, each part touches only its own
// counterpart. That then holds for every divisor of L too.
using Localities = std::map<int, int64_t>;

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
  return {product(input.shape, 0, node.ints[1]), product(input.shape, node.ints[1], node.ints[2]),
          product(input.shape, node.ints[2], input.rank())};
}

struct Buffer {
  enum class Kind : uint8_t { workspace, row_scratch, state, input, output };
  Kind kind = Kind::workspace;
  DType dtype = DType::f32;
  int64_t elements = 0;
  std::string name;     // Of state, an input or an output.
  int overwrites = -1;  // A buffer whose memory it takes over, row by row, in the last kernel that reads that one.

  int64_t bytes() const { return elements * size_of(dtype); }
};

struct Storage {
  std::vector<Buffer> buffers;
  std::vector<int> buffer_of;  // By stored node.
};

// Gives each stored node a buffer, and fills in the statements' writes. State is assigned in place where no reader of
// its old value comes later; elsewhere a commit is added.
Storage assign_buffers(const Program& program, const Function& function, Fused& fused);

// One launch: generated statements that run a row at a time, or a library statement. On a GPU, a matmul may be
// followed by the statements of its epilogue.
struct Group {
  std::vector<const Statement*> statements;
  int64_t rows = 1;
  int64_t work = 0;
  bool keeps_product = true;  // False if only the epilogue reads it.

  bool is_library() const { return statements[0]->kind == Statement::Kind::library; }
};

// Whether the statement reads each element of the buffer only to write the same element of its own.
bool reads_in_step(const Statement& statement, int buffer, const Storage& storage);

// Also turns the buffers that never leave a kernel into row scratch, and lets results overwrite spent inputs.
std::vector<Group> group_statements(const Function& function, const std::vector<Statement>& statements,
                                    Storage& storage, bool for_gpu);

}  // namespace scoria
