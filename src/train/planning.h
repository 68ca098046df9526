#pragma once

#include "base/outcome.h"
#include "train/recipe.h"

namespace scoria {

// The functions of train/language_model.h that training runs.
const std::vector<std::string>& training_functions();

struct Room {
  int64_t bytes = INT64_MAX;
  bool may_shrink_batch = false;  // On a GPU, to the largest micro-batch that fits.
  bool must_fit = false;
};

struct PlannedRun {
  Program program;
  Plan plan;
};

// Records a new run. Unless a flag has chosen the tokens in a step, the recipe's kBatchHyper does.
Program record_with_batch(const BuiltRecipe& recipe, RunSettings& settings, const RunRequest& request);

// `program` is the recipe as recorded with these settings.
PlannedRun plan_run(const BuiltRecipe& recipe, Program program, RunSettings& settings, const Target& target,
                    const Room& room);

// What `scoria plan` shows. For a GPU it compiles the kernels. With `emit`, it writes them there, with the graphs and
// the launches.
Outcome describe_plan(const PlannedRun& run, const RunSettings& settings, const Target& target, const Room& room,
                      const Path& emit);

}  // namespace scoria
