#pragma once

#include "engine/compiler/grouping.h"

namespace scoria::inline compiler {

// Counts one read and one write of each buffer. A statement cannot touch more elements of one than it visits.
// The buffer `at_hand` is not read from memory.
int64_t bytes_moved(const Function& function, const Group& group, const Storage& storage, int at_hand = -1);

}  // namespace scoria::inline compiler
