#include "engine/compiler/parallel/collectives.h"

#include <array>

namespace scoria::inline compiler {

const char* name_of(CollectiveKind kind) {
  constexpr std::array kNames{"all_reduce",
                              "all_reduce_max",
                              "all_gather",
                              "reduce_scatter",
                              "shift",
                              "send",
                              "receive",
                              "all_to_all to experts",
                              "all_to_all from experts"};
  return kNames.at(static_cast<size_t>(kind));
}

CollectiveOp collective_of(const Function& function, const Node& node) {
  const auto& [kind, group, units, in_place] = node.as<ops::Collective>();
  if (is_all_to_all(kind)) {
    const Node& by_token = kind == CollectiveKind::to_experts ? function.nodes[node.inputs[0]] : node;
    return {kind, node.dtype, group, by_token.shape[0], by_token.shape[1], 0, function.nodes[node.inputs[1]].shape[1]};
  }
  const Node& whole = kind == CollectiveKind::all_gather || node.inputs.empty() ? node : function.nodes[node.inputs[0]];
  return {kind, node.dtype, group, units, whole.elements() / units};
}

int64_t bytes_sent(const CollectiveOp& op) {
  const int64_t bytes = op.elements() * size_of(op.dtype), of_others = bytes - bytes / op.group.size;
  switch (op.kind) {
    case CollectiveKind::all_reduce:
    case CollectiveKind::all_reduce_max:
      return 2 * of_others;
    case CollectiveKind::all_gather:
    case CollectiveKind::reduce_scatter:
    case CollectiveKind::to_experts:
    case CollectiveKind::from_experts:
      return of_others;
    default:
      return op.kind == CollectiveKind::receive ? 0 : bytes;
  }
}

std::set<RankGroup> groups_of(const Plan& plan) {
  std::set<RankGroup> groups;
  for (const auto& [name, function] : plan.functions) {
    for (const Launch& launch : function.launches) {
      if (const auto* op = std::get_if<CollectiveOp>(&launch.op)) groups.insert(op->group);
    }
  }
  return groups;
}

// The most that users have measured: 1 GB for RCCL with its first communicator, and up to 688 MB for each of NCCL's.
// Much of it is taken only at the first collective, after the arena.
int64_t communicator_bytes(size_t groups) {
  return groups == 0 ? 0 : (1024 + 688 * static_cast<int64_t>(groups - 1)) << 20;
}

int64_t communicator_bytes(const Plan& plan, const Target& target) {
  return target.gpu ? communicator_bytes(groups_of(plan).size()) : 0;
}

}  // namespace scoria::inline compiler
