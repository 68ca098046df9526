#pragma once

#include "train/events.h"

namespace scoria::milabench {

// Prints a workload's event as the lines of JSON that milabench's benches do, from the first rank.
Plotted print_lines(const Json& event);

}  // namespace scoria::milabench
