#pragma once

#include "compiler/grouping.h"

namespace scoria {

// Counts one read and one write of each buffer. A statement cannot touch more elements of one than it visits.
int64_t bytes_moved(const Function& function, const Group& group, const Storage& storage);

}  // namespace scoria
