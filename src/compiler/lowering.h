#pragma once

#include "compiler/codegen.h"

namespace scoria {

// A launch whose operands are not yet placed in the arena.
struct UnplacedLaunch {
  Launch launch;
  std::vector<BufferOffset> operands;
};

// May add a scratch buffer to `storage`.
UnplacedLaunch lower_library_call(const Function& function, const Statement& statement, const Target& target,
                                  Storage& storage);

}  // namespace scoria
