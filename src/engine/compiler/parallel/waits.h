#pragma once

#include "engine/compiler/lowering.h"

namespace scoria::inline compiler {

// Numbers the collectives, and waits for each as late as can be, so that the launches in between overlap it. A wait has
// its collective's operands, which keeps their memory from other use.
void insert_waits(std::vector<UnplacedLaunch>& launches);

}  // namespace scoria::inline compiler
