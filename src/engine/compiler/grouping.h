#pragma once

// From statements to launches. Statements that work on the same rows share a kernel.

#include <vector>

#include "engine/compiler/buffers.h"
#include "engine/compiler/fusion.h"
#include "engine/compiler/gpu/architecture.h"

namespace scoria::inline compiler {

// A kernel with this many independent rows can be shared among threads.
constexpr int64_t kEnoughRows = 32;
// The longest row that a GPU workgroup holds in its registers.
constexpr int64_t kTeamElements = 8192;
// Element operations that are not worth sharing.
constexpr int64_t kSmallWork = 16384;

// One launch: generated statements that run a row at a time, or a library statement. On a GPU, a matmul may be
// followed by the statements of its epilogue.
struct Group {
  std::vector<const Statement*> statements;
  int64_t rows = 1;
  int64_t work = 0;
  bool keeps_product = true;  // False if only the epilogue reads it.
  // Of a row epilogue: which result it takes of the library operation before it. It is also right as a launch of its
  // own.
  int finished_result = -1;

  bool is_row_epilogue() const { return finished_result >= 0; }
  bool is_library() const { return statements[0]->kind == Statement::Kind::library; }
};

// Also turns the buffers that never leave a kernel into row scratch, and lets results overwrite spent inputs.
std::vector<Group> group_statements(const Function& function, const std::vector<Statement>& statements,
                                    Storage& storage, const std::optional<gpu::Architecture>& gpu);

}  // namespace scoria::inline compiler
