#pragma once

#include <set>

#include "engine/compiler/codegen.h"

namespace scoria::inline compiler {

// A launch whose operands are not yet placed in the arena.
struct UnplacedLaunch {
  Launch launch;
  std::vector<BufferOffset> operands;
  std::set<int> written;  // Buffers.
  std::set<int> pieces;   // Those of them of which it writes only a part that no other launch does.
  NodeId loop = kNoNode;  // If it only stands for that node's launches, until the function's order is settled.
};

void note_writes(UnplacedLaunch& launch, const Group& group, const Storage& storage);

// A scratch operand is left as kNoBuffer, since its size depends on what else shares the launch.
constexpr int kNoBuffer = -1;
UnplacedLaunch lower_library_call(const Function& function, const Statement& statement, const Storage& storage,
                                  bool for_gpu);

}  // namespace scoria::inline compiler
