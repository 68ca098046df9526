// Candidates from kernels/common/grouped_matmul.h.
#include <algorithm>
#include <numeric>

#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/product_tiles.h"
#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {
namespace {

// A die takes so many rows of tiles in turn, which mostly share one expert's matrix. No GPU has more dies than these.
constexpr int64_t kRowsInRun = 4, kMostDies = 8;

class GroupedCandidates {
 public:
  GroupedCandidates(const GroupedMatmulOp& op, const Launch& launch, const Architecture& gpu)
      : op_(op), launch_(launch), gpu_(gpu), usual_(op.product), sources_(sources_of(op.product)) {
    // An odd count is ragged under every tile, as a real one may be.
    (op.sums_rows ? usual_.k : usual_.m) = ceil_div(op.usual_rows, usual_.batch) | 1;
    // A group may start at any depth.
    for (Source* source : {&sources_.a, &sources_.b}) {
      if (op.sums_rows && !source->is_transposed()) source->vector = 1;
    }
  }

  std::vector<Candidate> all() const {
    std::vector<TileChoice> choices;
    for (const ProductTile& tile : tiles_for(usual_, sources_, gpu_))
      choices.push_back({tile, 1, estimate(usual_, tile, 1, launch_.instances, gpu_)});
    std::ranges::stable_sort(choices, {}, &TileChoice::cost);
    std::vector<Candidate> candidates;
    candidates.reserve(choices.size() + 1);
    for (const TileChoice& choice : choices) {
      candidates.push_back({.name = name_of(choice.tile),
                            .stages = {stage(tiled(choice))},
                            .uses_matrix_unit = usual_.is_tf32 || has_matrix_unit_for(usual_.operands, gpu_),
                            .is_worth_timing = choice.cost < kHopeless * choices[0].cost});
    }
    candidates.push_back({.name = std::string(kPlainCandidate), .stages = {stage(plain())}, .is_worth_timing = false});
    return candidates;
  }

 private:
  Stage stage(KernelSource kernel) const { return {"", std::move(kernel), launch_.flops, launch_.bytes_moved}; }

  std::string grouping_text(int64_t run) const {
    return fmt::format("Grouping{{.sums_rows = {}, .run = {}}}", op_.sums_rows, run);
  }

  KernelSource tiled(const TileChoice& choice) const {
    const ProductTile& tile = choice.tile;
    const int64_t across = ceil_div(usual_.n, tile.n);
    const int64_t down =
        op_.sums_rows ? usual_.batch * ceil_div(usual_.m, tile.m) : op_.product.m / tile.m + usual_.batch;
    const std::string grouping = grouping_text(kRowsInRun * across);
    const std::string body = fmt::format("  grouped_matmul<{}, {}, {}, {}>(call);\n", types_text(usual_),
                                         product_text(usual_, sources_, tile), tile_text(choice, 1), grouping);
    KernelSource kernel = make_kernel("grouped_matmul.h", body, round_up(down, kRowsInRun * kMostDies) * across,
                                      tile.waves_m * tile.waves_n * gpu_.wave, entries_of(launch_),
                                      fmt::format("in_runs_by_die<{}>", grouping));
    kernel.waves = 2;
    kernel.shared_bytes = tile.shared_bytes;
    return kernel;
  }

  KernelSource plain() const {
    const MatmulOp& op = op_.product;
    const int64_t vectors = (op_.sums_rows ? op.batch : 1) * op.m * op.n / std::gcd(op.n, kWidestAccess);
    const std::string body = fmt::format("  plain_grouped_matmul<{}, {}, {}, {}>(call);\n", types_text(op),
                                         product_text(op, sources_), grouping_text(1), kFlatThreads);
    return make_kernel("grouped_matmul.h", body, ceil_div(vectors, kFlatThreads), kFlatThreads, entries_of(launch_));
  }

  const GroupedMatmulOp& op_;
  const Launch& launch_;
  const Architecture& gpu_;
  MatmulOp usual_;  // With the size of a group under an even load.
  Sources sources_;
};

}  // namespace

std::vector<Candidate> candidates_for(const GroupedMatmulOp& op, const Launch& launch, const Architecture& gpu) {
  return GroupedCandidates(op, launch, gpu).all();
}

}  // namespace scoria::gpu
