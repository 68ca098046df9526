// Candidates from kernels/common/scan.h.
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {

std::vector<Candidate> candidates_for(const ScanOp& op, const Launch& launch, const Architecture& /*gpu*/) {
  // With so many lines, a thread for each keeps the memory busy, and segments would only read it twice.
  constexpr int64_t kEnoughLines = 1 << 15, kShortestSegment = 4, kScanThreads = 256;
  const int64_t lines = op.outer * op.inner;
  const auto stage = [&](int64_t lanes, int64_t segments) {
    const std::string text =
        fmt::format("  scan<{}, Scan{{{}, {}, {}, ScanKind{{{}}}, {}, {}, {}}}>(call);\n", stored_type(op.dtype), lines,
                    op.length, op.inner, static_cast<int>(op.kind), op.is_reversed, lanes, segments);
    return Stage{
        "", make_kernel("scan.h", text, ceil_div(lines, lanes), static_cast<int>(lanes * segments), entries_of(launch)),
        0, launch.bytes_moved};
  };
  // Lanes lie side by side in memory.
  const int64_t segments = std::min({kScanThreads / std::min<int64_t>(power_of_two_from(op.inner), 32), int64_t{64},
                                     power_of_two_from(ceil_div(op.length, kShortestSegment))});
  const Stage by_line = stage(64, 1);
  std::vector<Candidate> all{{"segments", {stage(kScanThreads / segments, segments)}}, {"lines", {by_line}}};
  if (lines >= kEnoughLines && op.inner >= 32) std::swap(all[0], all[1]);
  all.push_back({.name = std::string(kPlainCandidate), .stages = {by_line}, .is_worth_timing = false});
  return all;
}

}  // namespace scoria::gpu
