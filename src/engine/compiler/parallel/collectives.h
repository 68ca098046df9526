#pragma once

// Collectives as nodes, and what they cost.

#include <set>

#include "engine/compiler/plan.h"

namespace scoria::inline compiler {

const char* name_of(CollectiveKind kind);
inline CollectiveKind kind_of_collective(const Node& node) { return node.as<ops::Collective>().kind; }
inline bool is_in_place(const Node& node) {
  return node.is<ops::Collective>() && node.as<ops::Collective>().is_in_place;
}
CollectiveOp collective_of(const Function& function, const Node& node);
// What one rank sends, if the group forms a ring, and the experts' load is even.
int64_t bytes_sent(const CollectiveOp& op);

std::set<RankGroup> groups_of(const Plan& plan);
// What RCCL or NCCL takes of a GPU's memory for so many groups.
int64_t communicator_bytes(size_t groups);
// To be set aside beside the arena. 0 on a CPU.
int64_t communicator_bytes(const Plan& plan, const Target& target);

}  // namespace scoria::inline compiler
