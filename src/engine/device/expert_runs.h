#pragma once

#include "engine/compiler/library_ops.h"

namespace scoria::inline device {

// The rows that one member has for one expert, in an all-to-all. The numbers are bytes.
struct ExpertRun {
  int peer;
  int64_t offset, bytes;
};

// Calls send(run) for each run of this member's input, and receive(run) for each of its result. Two members list the
// runs between them in the same order, that of the experts, so messages need no further tag. Empty ones are left out.
template <class Send, class Receive>
void for_each_expert_run(const CollectiveOp& op, const int32_t* ends, int self, Send send, Receive receive) {
  const int64_t own = op.experts / op.group.size, row_bytes = op.unit_elements * size_of(op.dtype);
  const auto visit = [&](int sender, int64_t expert, int peer, bool is_by_token, int64_t& offset) {
    const int32_t* end = ends + sender * op.experts + expert;
    const ExpertRun run{peer, offset, (*end - (expert > 0 ? end[-1] : 0)) * row_bytes};
    if (run.bytes > 0) is_by_token == (op.kind == CollectiveKind::to_experts) ? send(run) : receive(run);
    offset += run.bytes;
  };
  int64_t by_token = 0, by_expert = 0;
  for (int64_t expert = 0; expert < op.experts; ++expert)
    visit(self, expert, static_cast<int>(expert / own), true, by_token);
  for (int64_t expert = self * own; expert < (self + 1) * own; ++expert) {
    for (int sender = 0; sender < op.group.size; ++sender) visit(sender, expert, sender, false, by_expert);
  }
}

}  // namespace scoria::inline device
