// Candidates from kernels/common/scatter_add.h and kernels/common/scatter_merged.h.
#include <numeric>

#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {
namespace {

constexpr std::string_view kScatterHeader = "scatter_merged.h";
// For each id, a merge costs one search, and there are at most 20 merges.
constexpr int64_t kSearchesWorthMerging = 4, kSearchesThatLose = 64;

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

  // `more` has any further template arguments.
  KernelSource kernel(const char* function, int64_t groups, const std::string& more = "") const {
    return make_kernel(kScatterHeader,
                       fmt::format("  {}<Scatter{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}{}>(call);\n", function,
                                   op_.count, op_.width, op_.table_rows, vector, chunk, threads, team, scratch_entry(),
                                   op_.is_max, op_.rows == DType::bf16, more),
                       groups, threads, entries_of(launch_));
  }

  // `sorted` runs after the sort, and `plain` alone.
  std::vector<Candidate> candidates(const char* name, KernelSource sorted, KernelSource plain) const {
    const Stage after{name, std::move(sorted), 0, launch_.bytes_moved + launch_.instances * key_bytes()};
    return {{"sorted", {sorting(), after}, key_bytes()},
            {.name = std::string(kPlainCandidate),
             .stages = {{"", std::move(plain), 0, launch_.bytes_moved}},
             .is_worth_timing = false}};
  }

  Candidate merged() const {
    Candidate result{"merged", {sorting()}, 2 * key_bytes() + tiles() * op_.width * size_of(DType::f32)};
    int half = 0;
    for (int64_t length = chunk; length < op_.count; length *= 2, half = 1 - half) {
      const std::string text = fmt::format("  merge_keys<{}, {}, {}, {}, {}>(call);\n", chunks * chunk, length, half,
                                           threads, scratch_entry());
      result.stages.push_back(
          {"merge", make_kernel(kScatterHeader, text, chunks * chunk / threads, threads, entries_of(launch_)), 0,
           2 * launch_.instances * key_bytes()});
    }
    const auto add_stage = [&](const char* name, const char* function, int64_t positions, int64_t bytes) {
      const int64_t groups = ceil_div(positions * op_.width / vector, threads);
      result.stages.push_back({name, kernel(function, groups, fmt::format(", {}, {}", kTile, half)), 0, bytes});
    };
    add_stage("continued runs", "sum_continued_runs", tiles(), launch_.bytes_moved / kTile);
    add_stage("sum", "add_runs", op_.count, launch_.bytes_moved + launch_.instances * key_bytes());
    return result;
  }

  int64_t vector, team, chunk, chunks;
  int threads;

 private:
  static constexpr int64_t kKeyBytes = 8, kLongestChunk = 2048, kLargestTeam = 32, kTile = 128;

  size_t scratch_entry() const { return launch_.extents.size() - 1; }
  int64_t key_bytes() const { return chunks * chunk * kKeyBytes; }
  int64_t tiles() const { return ceil_div(op_.count, kTile); }
  Stage sorting() const {
    return {"sort", kernel("sort_ids", chunks), 0, launch_.instances * (op_.count * size_of(DType::i32) + key_bytes())};
  }

  ScatterAddOp op_;
  const Launch& launch_;
};

}  // namespace

std::vector<Candidate> candidates_for(const ScatterAddOp& op, const Launch& launch, const Architecture& /*gpu*/) {
  const Sorting sorting(op, launch);
  const int64_t groups = std::min(op.table_rows, op.count) * ceil_div(op.width, sorting.team * sorting.vector);
  std::vector<Candidate> all =
      sorting.candidates("sum", sorting.kernel("add_sorted_rows", groups),
                         sorting.kernel("plain_scatter_add", ceil_div(op.table_rows * op.width, sorting.threads)));
  // Unless the chunks are merged, each row of the table searches them all.
  const int64_t searches_per_id = std::min(op.table_rows, op.count) * sorting.chunks / op.count;
  if (searches_per_id >= kSearchesWorthMerging)
    all.insert(all.begin() + (searches_per_id >= kSearchesThatLose ? 0 : 1), sorting.merged());
  return all;
}

std::vector<Candidate> candidates_for(const FirstOccurrenceOp& op, const Launch& launch, const Architecture& /*gpu*/) {
  const Sorting sorting({op.count, 1, 1}, launch);
  const int64_t groups = ceil_div(op.count, sorting.threads);
  return sorting.candidates("search", sorting.kernel("find_first_sorted", groups),
                            sorting.kernel("plain_first_occurrence", groups));
}

}  // namespace scoria::gpu
