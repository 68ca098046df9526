#pragma once

#include "base/outcome.h"
#include "train/distribution.h"
#include "train/recipe.h"
#include "train/stored_tensors.h"

namespace scoria {

// The functions of train/language_model.h that training runs.
const std::vector<std::string>& training_functions();

struct Room {
  int64_t bytes = INT64_MAX;
  bool may_shrink_batch = false;  // On a GPU, to the largest micro-batch that fits.
  bool must_fit = false;
};

struct PlannedRun {
  Program program;  // Whole, as it was recorded.
  Plan plan;
  Shards shards;
  std::optional<Program> of_rank;  // What the plan was made from, if that is not `program`.
  Layout layout;
  int rank = 0;

  // In one run of its micro_step.
  int micro_batches() const { return layout.pipeline.micro_batches; }
};

// What the plan takes of its device's memory.
inline int64_t device_bytes(const Plan& plan) {
  return plan.arena_bytes - (plan.keeps_state_on_host ? plan.state_bytes : 0);
}

PlannedRun plan_rank(Program program, const Layout& layout, int rank, const Target& target,
                     const std::vector<std::string>& functions = training_functions());

// Records a new run. Unless a flag has chosen the tokens in a step, the recipe's kBatchHyper does.
Program record_with_batch(const BuiltRecipe& recipe, RunSettings& settings, const RunRequest& request);

// `program` is the recipe as recorded with these settings. The ranks of a mesh all call this together.
PlannedRun plan_run(const BuiltRecipe& recipe, Program program, RunSettings& settings, const Target& target,
                    const Room& room, const Distribution& distribution = {});

}  // namespace scoria
