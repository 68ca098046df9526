#pragma once

// What `partition` applies, besides `shard`.

#include "engine/compiler/parallel/layout.h"
#include "engine/compiler/parallel/placement.h"

namespace scoria::inline compiler {

// The backward pass computes the chosen blocks again from their inputs.
Function recompute_blocks(const Function& function, const Recomputation& recomputation);

// The parameters that hold a matrix for each expert. Refuses those that `degree` ranks cannot share out.
std::set<int> find_expert_weights(const Program& program, const Function& micro_step, int degree);

// In place of a stage or a member.
constexpr int kEveryone = -1;

// By index: the stage that first uses each piece of state, or that has its parameter. Everyone has a step counter.
std::vector<int> stages_of_state(const Program& program, const Function& micro_step, const Pipeline& pipeline);
// One rank's actions of the whole schedule, for a function on a micro-batch.
Function run_in_stages(const Program& program, const Function& function, const Pipeline& pipeline,
                       const std::vector<int>& stages, const Membership& members);
// For a function on state alone: leaves out the work on the state of other members. `owners` has each piece's member.
Function keep_own_state(const Function& function, const std::vector<int>& owners, const Membership& members);

struct ShardedStorage {
  struct State {
    Membership members;
    Placement placement;
  };
  std::vector<State> state;
  bool regathers = true, gathers_float8 = false;
};

// For a function that works on whole weights and adds whole terms to the gradient sums, when only shards of those are
// stored. It also does what accumulate_in_place does.
Function gather_weights(const Program& program, const Function& function, const ShardedStorage& storage);

}  // namespace scoria::inline compiler
