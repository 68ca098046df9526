#pragma once

// Collectives as nodes. One has a single input, or if it receives, none. It gathers and scatters along axis 0.
// ints: {kind, the group's first rank, stride and size, units along axis 0, whether it overwrites its input}.

#include <set>

#include "engine/compiler/plan.h"

namespace scoria {

using CollectiveKind = CollectiveOp::Kind;

const char* name_of(CollectiveKind kind);
inline CollectiveKind kind_of_collective(const Node& node) { return static_cast<CollectiveKind>(node.ints[0]); }
inline bool is_in_place(const Node& node) { return node.op == Op::collective && node.ints[5] != 0; }
CollectiveOp collective_of(const Function& function, const Node& node);
// What one rank sends, if the group forms a ring.
int64_t bytes_sent(const CollectiveOp& op);

std::set<RankGroup> groups_of(const Plan& plan);
// What RCCL or NCCL takes of a GPU's memory for so many groups.
int64_t communicator_bytes(size_t groups);
// To be set aside beside the arena. 0 on a CPU.
int64_t communicator_bytes(const Plan& plan, const Target& target);

}  // namespace scoria
