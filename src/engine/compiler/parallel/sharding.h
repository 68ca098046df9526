#pragma once

// The pass that spreads a function over one group of ranks. Each operation has a rule over the placements of its
// inputs, and collectives are put wherever a tensor lies otherwise than its reader needs. Applied for several groups in
// turn, it gives any combination of them. Nothing is ever scaled by a count of ranks.

#include "engine/compiler/parallel/placement.h"

namespace scoria::inline compiler {

struct Sharding {
  Membership members;
  std::vector<Placement> state;  // By index, before and after the function.
  // The inputs are cut along their axis of this role. Of the batch, the function takes only this member's rows.
  AxisRole cuts = AxisRole::none;
  // If set, a sum over members that has channels for each position is left cut by position, and travels in this type.
  std::optional<DType> sequence_type;
  bool gathers_logits = false;
  bool rotates_keys = false;
  // Rows will travel among these members to their experts, so no two may have the same one.
  bool parts_expert_rows = false;
  // The group overlaps others, and only experts' state is cut. All else may differ between the members, and is left as
  // it is.
  bool is_of_experts = false;
};

// Outputs come out replicated.
Function shard(const Function& function, const Sharding& sharding);

}  // namespace scoria::inline compiler
