#pragma once

#include "base/json.h"
#include "base/outcome.h"
#include "train/planning.h"

namespace scoria::inline train {

// What one step of a plan does.
struct StepShape {
  std::map<std::string, int64_t> repeats;  // By function.
  int64_t rows = 0;                        // Of one call of micro_step.
  double items = 0;
  std::string units = "tokens";
  int64_t other_bytes = 0;  // Its share of what functions move that run less often.
};

struct PlanReport {
  std::string text;
  Json fields;

  Outcome outcome() const { return {text, to_text(fields)}; }
};

// What every `plan` shows, of the pipeline's rank that needs the most memory. For a GPU it compiles the kernels. With
// `emit`, it writes them there, with the graphs and the launches. `bytes` is a device's memory, or INT64_MAX.
PlanReport describe_plan(const PlannedRun& any_rank, const StepShape& step, const Target& target, int64_t bytes,
                         const Path& emit);

}  // namespace scoria::inline train
