#pragma once

// The pass that spreads a function over one group of ranks. Each operation has a rule over the placements of its
// inputs, and collectives are put wherever a tensor lies otherwise than its reader needs. Applied for several groups in
// turn, it gives any combination of them. Nothing is ever scaled by a count of ranks.

#include "engine/compiler/parallel/placement.h"

namespace scoria {

struct Sharding {
  Membership members;
  std::vector<Placement> state;  // By index, before and after the function.
  // The inputs that are matrices are cut along this axis. Along 0, the function takes only this member's rows.
  std::optional<int> input_axis;
  // Above 0, a sum over members that is [batch, this many positions, channels] is left cut by position.
  int64_t sequence_length = 0;
  DType sequence_type = DType::f32;  // In which such sums travel.
  bool gathers_logits = false;
  bool rotates_keys = false;
};

// Outputs come out replicated.
Function shard(const Function& function, const Sharding& sharding);

}  // namespace scoria
