// Candidates from kernels/common/index_copy.h.
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {

std::vector<Candidate> candidates_for(const IndexCopyOp& op, const Launch& launch, const Architecture& /*gpu*/) {
  constexpr int kCopyThreads = 64, kCopiedByThread = 8;
  const char* type = op.element_bytes == 1   ? "char"
                     : op.element_bytes == 2 ? "short"
                     : op.element_bytes == 4 ? "int"
                                             : "long";
  const auto stage = [&](const char* function, int64_t groups) {
    const std::string text = fmt::format("  {}<{}, IndexCopy{{{}, {}, {}, {}, {}, {}}}>(call);\n", function, type,
                                         op.outer, op.count, op.length, op.inner, kCopyThreads, kCopiedByThread);
    return Stage{"", make_kernel("index_copy.h", text, groups, kCopyThreads, entries_of(launch)), 0,
                 launch.bytes_moved};
  };
  return {{"by slice",
           {stage("copy_slices", op.count * ceil_div(op.outer * op.inner, int64_t{kCopyThreads} * kCopiedByThread))}},
          {.name = std::string(kPlainCandidate),
           .stages = {stage("plain_index_copy", ceil_div(op.outer * op.length * op.inner, kCopyThreads))},
           .is_worth_timing = false}};
}

}  // namespace scoria::gpu
