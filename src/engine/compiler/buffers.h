#pragma once

#include <string>
#include <vector>

#include "engine/compiler/fusion.h"

namespace scoria::inline compiler {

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

// Whether the statement reads each element of the buffer only to write the same element of its own.
bool reads_in_step(const Statement& statement, int buffer, const Storage& storage);

}  // namespace scoria::inline compiler
