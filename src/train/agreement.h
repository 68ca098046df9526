#pragma once

// Decisions that all ranks must take alike. Every rank calls each of these at the same point.

#include "engine/device/world.h"

namespace scoria {

int64_t least_of_ranks(int64_t own);
inline bool on_any_rank(bool own) { return least_of_ranks(own ? 0 : 1) == 0; }
std::string of_first_rank(const std::string& own);
inline bool is_first_rank() { return World::current().rank() == 0; }

}  // namespace scoria
