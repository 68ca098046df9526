#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/compiler/plan.h"

namespace scoria::inline device {

class World;

bool has_communication(const Plan& plan);

// All ranks call it with their plans. It fails on all, naming those that differ, unless the members of every group
// start the same collectives in every function, and none would deadlock. It gives the groups of all ranks, in one
// order; a send's is its pair.
std::vector<RankGroup> agree_on_collectives(const Plan& plan, World& world);

// Those that never finish if each rank runs its collectives one at a time, as a GPU does. `orders` has their groups.
std::vector<int> deadlocked_ranks(const std::vector<std::vector<RankGroup>>& orders);

// A collective with the launch that waits for it.
struct PlannedCollective {
  const Launch *start = nullptr, *wait = nullptr;

  const CollectiveOp& op() const { return std::get<CollectiveOp>(start->op); }
};

// In the order of their starts. Fails if one is not waited for, or `rank` has no part in it.
std::vector<PlannedCollective> collectives_of(const FunctionPlan& function, int rank);

}  // namespace scoria::inline device
