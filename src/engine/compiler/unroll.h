#pragma once

#include "engine/compiler/split.h"

namespace scoria::inline compiler {

// Nodes that run a block of one dimension at a time.
struct Region {
  int64_t extent = 1;                        // Of the dimension.
  int64_t block = 1;                         // The last block may be shorter.
  std::vector<std::optional<Split>> splits;  // By node; none outside the region.
  std::vector<bool> never_kept;              // Computed again where they would have to outlive their block.
  bool marks_halves = false;                 // Sets Origin::half.
};

// Repeats the region's nodes for each block. Where a block needs a result of all blocks, such as the count under a
// mean, the region is run in several sweeps.
Function unroll(const Function& function, const Region& region);

}  // namespace scoria::inline compiler
