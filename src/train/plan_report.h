#pragma once

#include "base/outcome.h"
#include "train/planning.h"

namespace scoria {

// What `scoria plan` shows. For a GPU it compiles the kernels. With `emit`, it writes them there, with the graphs and
// the launches.
Outcome describe_plan(const PlannedRun& run, const RunSettings& settings, const Target& target, const Room& room,
                      const Path& emit);

}  // namespace scoria
