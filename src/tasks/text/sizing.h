#pragma once

// Chooses the sizes of a recipe's batches, before it is recorded at them.

#include "tasks/text/language_model.h"
#include "train/plan_report.h"

namespace scoria::text {

// For a new run. Unless a flag has chosen the tokens in a step, the recipe's kBatchHyper does. Gives its
// hyperparameters.
std::vector<HyperInfo> adopt_step_size(const BuiltRecipe& recipe, RunSettings& settings, const RunRequest& request);

struct Room {
  int64_t bytes = INT64_MAX;
  bool may_shrink_batch = false;  // To fill a pipeline, and on a GPU to the largest micro-batch that fits.
  bool must_fit = false;
};

// Settles the micro-batch, in `settings` and in `spec`, and plans a rank for it. Launched ranks call this together.
PlannedRun plan_run(const BuiltRecipe& recipe, RunSettings& settings, RunSpec& spec, int rank, const Target& target,
                    const Room& room);

PlanReport describe_run(const PlannedRun& run, const RunSettings& settings, const Target& target, int64_t bytes,
                        const Path& emit);

}  // namespace scoria::text
