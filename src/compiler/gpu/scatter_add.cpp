// Candidates from kernels/scatter_add.h.
#include <numeric>

#include "compiler/gpu/candidates.h"
#include "compiler/gpu/codegen.h"
#include "compiler/gpu/writer.h"

namespace scoria::gpu {

std::vector<Candidate> candidates_for(const ScatterAddOp& op, const Launch& launch, const Architecture& /*gpu*/) {
  constexpr int64_t kKeyBytes = 8, kLongestChunk = 2048, kLargestTeam = 32;
  const int64_t vector = std::gcd(std::gcd(op.width, op.alignment), int64_t{4});
  const int64_t chunk = std::clamp<int64_t>(power_of_two_from(op.count), 2, kLongestChunk),
                chunks = ceil_div(op.count, chunk);
  const int64_t team = std::min(power_of_two_from(op.width / vector), kLargestTeam);
  const int threads = chunks > 1 ? 256 : 64;
  const auto kernel = [&](const char* function, int64_t groups) {
    return make_kernel(fmt::format("  {}<Scatter{{{}, {}, {}, {}, {}, {}, {}}}>(call);\n", function, op.count, op.width,
                                   op.table_rows, vector, chunk, threads, team),
                       groups, threads, entries_of(launch));
  };
  const int64_t of_keys = chunks * chunk * kKeyBytes;
  const Stage sorting{"sort", kernel("sort_ids", chunks), 0,
                      launch.instances * (op.count * size_of(DType::i32) + of_keys)};
  const Stage adding{"sum",
                     kernel("add_sorted_rows", std::min(op.table_rows, op.count) * ceil_div(op.width, team * vector)),
                     0, launch.bytes_moved + launch.instances * of_keys};
  const Stage plain{"", kernel("plain_scatter_add", ceil_div(op.table_rows * op.width, threads)), 0,
                    launch.bytes_moved};
  return {{"sorted", {sorting, adding}, of_keys},
          {.name = std::string(kPlainCandidate), .stages = {plain}, .is_worth_timing = false}};
}

}  // namespace scoria::gpu
