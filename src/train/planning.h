#pragma once

#include "train/distribution.h"
#include "train/stored_tensors.h"

namespace scoria::inline train {

struct PlannedRun {
  Program program;  // Whole, as it was recorded.
  Plan plan;
  Shards shards;
  std::optional<Program> of_rank;  // What the plan was made from, if that is not `program`.
  Layout layout;
  int rank = 0;
};

// What the plan takes of its device's memory.
inline int64_t device_bytes(const Plan& plan) {
  return plan.arena_bytes - (plan.keeps_state_on_host ? plan.state_bytes : 0);
}

// Of the named functions that the program has, or with no names of all.
PlannedRun plan_rank(Program program, const Layout& layout, int rank, const Target& target,
                     std::vector<std::string> functions = {});

// Plans at `batch`, and at smaller ones until the plan fits in `bytes`. `smaller` gets the plan that does not fit, and
// the batch that is expected to; it gives the one to try, or nothing. Launched ranks call this together.
PlannedRun plan_within(int64_t bytes, int64_t batch, const Target& target,
                       const std::function<PlannedRun(int64_t batch)>& plan_at,
                       const std::function<std::optional<int64_t>(const Plan& plan, int64_t most)>& smaller);

// A node's ranks need mostly the same kernels, so they take turns, and the later ones find those in the cache.
Plan with_kernels_compiled(Plan plan, const Device& device);

}  // namespace scoria::inline train
