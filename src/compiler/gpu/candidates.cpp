#include "compiler/gpu/candidates.h"

#include <algorithm>

#include "compiler/gpu/library_product.h"

namespace scoria::gpu {

std::vector<Candidate> candidates_for(const Launch& launch, const Architecture& gpu) {
  return std::visit(
      [&]<class Op>(const Op& op) -> std::vector<Candidate> {
        if constexpr (std::is_same_v<Op, GeneratedOp> || std::is_same_v<Op, CollectiveOp> ||
                      std::is_same_v<Op, WaitOp>) {
          return {};
        } else {
          return candidates_for(op, launch, gpu);
        }
      },
      launch.op);
}

int64_t scratch_bytes(const Launch& launch, const Architecture& gpu) {
  const int64_t of_own = std::ranges::max(candidates_for(launch, gpu), {}, &Candidate::scratch_bytes).scratch_bytes;
  return std::holds_alternative<MatmulOp>(launch.op) ? std::max(of_own, library_product(launch).scratch_bytes) : of_own;
}

}  // namespace scoria::gpu
