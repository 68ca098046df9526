#pragma once

#include "base/outcome.h"
#include "train/planning.h"

namespace scoria {

// What `scoria plan` shows, of the pipeline's rank that needs the most memory. For a GPU it compiles the kernels. With
// `emit`, it writes them there, with the graphs and the launches.
Outcome describe_plan(const PlannedRun& any_rank, const RunSettings& settings, const Target& target, const Room& room,
                      const Path& emit);

}  // namespace scoria
