#pragma once

// Decisions that all ranks must take alike. Every rank calls each of these at the same point.

#include <algorithm>

#include "engine/device/world.h"

namespace scoria::inline train {

inline bool is_first_rank() { return World::current().rank() == 0; }
inline int64_t least_of_ranks(int64_t own) { return std::ranges::min(World::current().all_gather(own)); }
inline int64_t most_of_ranks(int64_t own) { return -least_of_ranks(-own); }
inline bool on_any_rank(bool own) { return most_of_ranks(own ? 1 : 0) == 1; }
inline std::string of_first_rank(const std::string& own) {
  return World::current().all_gather(is_first_rank() ? own : "")[0];
}

// The message of what it throws. Empty if it succeeds. One rank may call this alone.
inline std::string failure_of(const std::function<void()>& work) {
  try {
    work();
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

// Only the first rank works, and all refuse what it cannot do.
inline void on_first_rank(const std::function<void()>& work) {
  if (const std::string obstacle = of_first_rank(is_first_rank() ? failure_of(work) : ""); !obstacle.empty())
    refuse("{}", obstacle);
}

}  // namespace scoria::inline train
