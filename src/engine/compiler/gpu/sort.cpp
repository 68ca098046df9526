// Candidates from kernels/common/sort.h.
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {

std::vector<Candidate> candidates_for(const ArgsortOp& op, const Launch& launch, const Architecture& /*gpu*/) {
  // Up to this length, as over a router's experts, comparing all pairs is less work than a network's barriers.
  constexpr int64_t kLongestCounted = 64, kLongestChunk = 2048, kKeyBytes = 8;
  const int64_t chunk = std::clamp<int64_t>(power_of_two_from(op.length), 2, kLongestChunk),
                chunks = ceil_div(op.length, chunk);
  const int threads = chunk > 256 ? 256 : 64;
  const auto stage = [&](const char* name, const char* function, int64_t groups) {
    const std::string text = fmt::format("  {}<Sort{{{}, {}, {}, {}, {}, {}, {}}}>(call);\n", function, op.rows,
                                         op.length, op.count, chunk, threads, op.is_float, op.descends);
    return Stage{name, make_kernel("sort.h", text, groups, threads, entries_of(launch)), 0, launch.bytes_moved};
  };
  const Stage counting = stage("", "plain_argsort", ceil_div(op.rows * op.length, threads));
  Candidate fast{"bitonic", {stage("sort", "sort_chunks", op.rows * chunks)}};
  if (chunks > 1) {
    fast.stages.push_back(
        stage("place", "place_sorted", ceil_div(op.rows * chunks * std::min(op.count, chunk), threads)));
    fast.scratch_bytes = op.rows * chunks * chunk * kKeyBytes;
  }
  if (op.length <= kLongestCounted) fast = {"counting", {counting}};
  return {fast, {.name = std::string(kPlainCandidate), .stages = {counting}, .is_worth_timing = false}};
}

}  // namespace scoria::gpu
