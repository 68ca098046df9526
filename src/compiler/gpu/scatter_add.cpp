// Candidates from kernels/scatter_add.h.
#include <numeric>

#include "compiler/gpu/candidates.h"
#include "compiler/gpu/codegen.h"
#include "compiler/gpu/writer.h"

namespace scoria::gpu {
namespace {

// What both operations begin with.
class Sorting {
 public:
  Sorting(const ScatterAddOp& op, const Launch& launch)
      : vector(std::gcd(std::gcd(op.width, op.alignment), int64_t{4})),
        team(std::min(power_of_two_from(op.width / vector), kLargestTeam)),
        chunk(std::clamp<int64_t>(power_of_two_from(op.count), 2, kLongestChunk)),
        chunks(ceil_div(op.count, chunk)),
        threads(chunks > 1 ? 256 : 64),
        op_(op),
        launch_(launch) {}

  KernelSource kernel(const char* function, int64_t groups) const {
    return make_kernel(fmt::format("  {}<Scatter{{{}, {}, {}, {}, {}, {}, {}, {}}}>(call);\n", function, op_.count,
                                   op_.width, op_.table_rows, vector, chunk, threads, team, launch_.extents.size() - 1),
                       groups, threads, entries_of(launch_));
  }

  // `sorted` runs after the sort, and `plain` alone.
  std::vector<Candidate> candidates(const char* name, KernelSource sorted, KernelSource plain) const {
    const int64_t of_keys = chunks * chunk * kKeyBytes;
    const Stage sorting{"sort", kernel("sort_ids", chunks), 0,
                        launch_.instances * (op_.count * size_of(DType::i32) + of_keys)};
    const Stage after{name, std::move(sorted), 0, launch_.bytes_moved + launch_.instances * of_keys};
    return {{"sorted", {sorting, after}, of_keys},
            {.name = std::string(kPlainCandidate),
             .stages = {{"", std::move(plain), 0, launch_.bytes_moved}},
             .is_worth_timing = false}};
  }

  int64_t vector, team, chunk, chunks;
  int threads;

 private:
  static constexpr int64_t kKeyBytes = 8, kLongestChunk = 2048, kLargestTeam = 32;

  ScatterAddOp op_;
  const Launch& launch_;
};

}  // namespace

std::vector<Candidate> candidates_for(const ScatterAddOp& op, const Launch& launch, const Architecture& /*gpu*/) {
  const Sorting sorting(op, launch);
  const int64_t groups = std::min(op.table_rows, op.count) * ceil_div(op.width, sorting.team * sorting.vector);
  return sorting.candidates("sum", sorting.kernel("add_sorted_rows", groups),
                            sorting.kernel("plain_scatter_add", ceil_div(op.table_rows * op.width, sorting.threads)));
}

std::vector<Candidate> candidates_for(const FirstOccurrenceOp& op, const Launch& launch, const Architecture& /*gpu*/) {
  const Sorting sorting({op.count, 1, 1}, launch);
  const int64_t groups = ceil_div(op.count, sorting.threads);
  return sorting.candidates("search", sorting.kernel("find_first_sorted", groups),
                            sorting.kernel("plain_first_occurrence", groups));
}

}  // namespace scoria::gpu
