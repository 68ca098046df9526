#pragma once

#include "tools/jobs/schedule.h"

namespace scoria::jobs {

// The tasks' numbers for each shard, ascending. Tasks that depend on each other stay together. The arguments alone
// decide the result, so machines that do not talk agree on it.
std::vector<std::vector<int>> make_shards(const std::vector<Task>& tasks, int shards, int lanes);

// No sharding can finish sooner.
double lower_bound_of(const std::vector<Task>& tasks, int shards, int lanes);

}  // namespace scoria::jobs
