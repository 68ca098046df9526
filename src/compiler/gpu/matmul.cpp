// Candidates from kernels/matmul.h.
#include <algorithm>
#include <numeric>

#include "compiler/gpu/candidates.h"
#include "compiler/gpu/codegen.h"
#include "compiler/gpu/float8_unit.h"
#include "compiler/gpu/writer.h"

namespace scoria::gpu {
namespace {

constexpr int kFlatThreads = 256;
// A part of a split sum must be long enough to repay writing its tile.
constexpr int64_t kShortestSplit = 256;
// A tile whose estimate is this many times the best is not timed.
constexpr double kHopeless = 1.5;

struct Tile {
  int64_t m, n, k;
  int waves_m, waves_n;
};

// A wave's share of a tile is bounded by its registers, and the whole by shared memory: 64 KB on AMD, 48 KB on NVIDIA.
std::vector<Tile> tiles_for(const MatmulOp& op, const Architecture& gpu) {
  if (op.operands == DType::f32 || !gpu.family.has_matrix_unit) {
    if (gpu.wave == 64) return {{128, 128, 16, 2, 2}, {64, 64, 16, 2, 2}, {32, 32, 16, 2, 2}};
    return {{128, 128, 16, 4, 2}, {64, 64, 16, 2, 2}, {32, 32, 16, 2, 2}};
  }
  // This instruction is 128 deep.
  if (is_float8(op.operands) && gpu.name == "gfx950")
    return {{128, 128, 128, 2, 2}, {64, 64, 128, 2, 2}, {32, 32, 128, 2, 2}};
  // These sums are kept at two levels, which takes more registers.
  if (is_float8(op.operands) && !gpu.is_amd()) return {{128, 128, 64, 4, 2}, {64, 64, 128, 2, 2}, {32, 32, 128, 2, 2}};
  const int64_t k = 64 / size_of(op.operands);
  const Tile largest = gpu.wave == 64 ? Tile{256, 256, k, 2, 4} : Tile{256, 128, k, 4, 2};
  return {largest, {128, 128, k, 2, 2}, {64, 64, 2 * k, 2, 2}, {32, 32, 2 * k, 2, 2}};
}

// Of A, B and C.
std::string types_text(const MatmulOp& op) {
  return fmt::format("{}, {}, {}", stored_type(op.operands),
                     stored_type(is_float8(op.operands) ? op.right_float8 : op.operands), stored_type(op.output));
}

// As kernels/tiles.h has it.
std::string source_text(int64_t line, int64_t depth, const MatrixLayout& layout, const MatmulOp& op, int64_t lines,
                        int64_t tile_lines, int64_t tile_depth) {
  if (lines == 1) line = 0;
  if (op.k == 1) depth = line == 1 ? 0 : 1;
  const bool is_transposed = line == 1 && depth != 1;
  const int64_t of_start = std::gcd(layout.alignment, op.batch > 1 ? layout.batch : 0);
  const int64_t vector = is_transposed ? std::gcd(of_start, std::gcd(depth, lines))
                         : depth == 1  ? std::gcd(of_start, std::gcd(line, op.k))
                                       : 1;
  return fmt::format("{{{}, {}, {}, {}, {}}}", line, depth, vector, lines % tile_lines != 0, op.k % tile_depth != 0);
}

int64_t vector_of(const MatmulOp& op) { return std::gcd(op.n, kWidestAccess); }

std::string product_text(const MatmulOp& op, const Tile& tile = {1, 1, 1, 1, 1}) {
  return fmt::format("Product{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}", op.batch, op.m, op.n, op.k, op.a.batch,
                     op.b.batch, source_text(op.a.row, op.a.column, op.a, op, op.m, tile.m, tile.k),
                     source_text(op.b.column, op.b.row, op.b, op, op.n, tile.n, tile.k), vector_of(op), op.accumulate,
                     op.keeps_product);
}

KernelSource call_with_epilogue(const std::string& function, const std::string& epilogue, const Launch& launch,
                                int64_t groups, int threads, const std::string& order = "") {
  return make_kernel(
      fmt::format("  {}(call, [&](long row, int column, auto product) INLINED {{\n{}  }});\n", function, epilogue),
      groups, threads, entries_of(launch), order);
}

// A thread for each vector of C.
KernelSource flat_kernel(const std::string& function, const MatmulOp& op, const Launch& launch) {
  return call_with_epilogue(function, op.epilogue, launch,
                            ceil_div(op.batch * op.m * op.n / vector_of(op), kFlatThreads), kFlatThreads);
}

int64_t tiles_of(const MatmulOp& op, const Tile& tile) {
  return op.batch * ceil_div(op.m, tile.m) * ceil_div(op.n, tile.n);
}

struct Choice {
  Tile tile;
  int64_t splits;
  double cost;
};

// In multiply-adds of one compute unit. It only ranks the candidates; the GPU times them.
double estimate(const MatmulOp& op, const Tile& tile, int64_t splits, int instances, const Architecture& gpu) {
  constexpr double kOfOperandElement = 48, kOfResultElement = 96, kOfLaunch = 1 << 22;
  // Eight bytes of traffic, at the ratio of arithmetic to bandwidth that most cards have.
  const double of_part_element = op.operands == DType::f32 ? 250 : 1000;
  const int64_t groups = tiles_of(op, tile) * splits * instances,
                depth = ceil_div(ceil_div(op.k, tile.k), splits) * tile.k;
  const auto area = static_cast<double>(tile.m * tile.n);
  const double of_group =
      static_cast<double>(depth) * (area + kOfOperandElement * static_cast<double>(tile.m + tile.n)) +
      area * (splits > 1 ? of_part_element : kOfResultElement);
  // A compute unit hides its waits only with a second workgroup.
  const double rounds = std::max(1.3, static_cast<double>(ceil_div(groups, gpu.compute_units)));
  return rounds * of_group + (splits > 1 ? kOfLaunch : 0);
}

Choice best_split(const MatmulOp& op, const Tile& tile, int instances, const Architecture& gpu) {
  Choice best{tile, 1, estimate(op, tile, 1, instances, gpu)};
  const int64_t steps = ceil_div(op.k, tile.k);
  const int64_t most =
      std::min(op.k / kShortestSplit, 4 * int64_t{gpu.compute_units} / (tiles_of(op, tile) * instances));
  for (int64_t splits = 2; splits <= most; ++splits) {
    const double cost = estimate(op, tile, splits, instances, gpu);
    const bool has_no_empty_part = ceil_div(steps, ceil_div(steps, splits)) == splits;
    if (has_no_empty_part && cost < best.cost) best = {tile, splits, cost};
  }
  return best;
}

Candidate tiled(const MatmulOp& op, const Launch& launch, const Architecture& gpu, const Choice& choice) {
  const auto& [tile, splits, cost] = choice;
  Candidate result{.name = fmt::format("tile {}x{}x{}{}", tile.m, tile.n, tile.k,
                                       splits > 1 ? fmt::format(" split {}", splits) : ""),
                   .uses_matrix_unit = has_matrix_unit_for(op.operands, gpu)};
  const std::string shapes = fmt::format("{}, ProductTile{{{}, {}, {}, {}, {}, {}, {}}}", product_text(op, tile),
                                         tile.m, tile.n, tile.k, tile.waves_m, tile.waves_n, splits, launch.instances);
  const std::string function = fmt::format("matmul<{}, {}>", types_text(op), shapes);
  KernelSource kernel =
      call_with_epilogue(function, splits > 1 ? "" : op.epilogue, launch, tiles_of(op, tile) * splits,
                         tile.waves_m * tile.waves_n * gpu.wave, fmt::format("TileOrder<{}>::renumbered", shapes));
  kernel.waves = 2;
  if (is_float8(op.operands) && !gpu.is_amd()) kernel.text.insert(0, kNeedsFloat8Ptx);
  if (splits == 1) {
    result.stages = {{"", std::move(kernel), launch.flops, launch.bytes_moved}};
    return result;
  }
  result.scratch_bytes = splits * op.batch * op.m * op.n * size_of(DType::f32);
  const int64_t of_parts = result.scratch_bytes * launch.instances;
  const int64_t of_operands =
      std::min(launch.instances * op.batch * (op.m + op.n) * op.k * size_of(op.operands) - launch.shared_bytes,
               launch.bytes_moved);
  const std::string adding =
      fmt::format("add_splits<{}, {}, {}, {}>", stored_type(op.output), product_text(op), splits, kFlatThreads);
  result.stages = {{"parts", std::move(kernel), launch.flops, of_operands + of_parts},
                   {"sum", flat_kernel(adding, op, launch), 0, launch.bytes_moved - of_operands + of_parts}};
  return result;
}

}  // namespace

std::vector<Candidate> candidates_for(const MatmulOp& op, const Launch& launch, const Architecture& gpu) {
  std::vector<Choice> choices;
  for (const Tile& tile : tiles_for(op, gpu)) choices.push_back(best_split(op, tile, launch.instances, gpu));
  std::ranges::stable_sort(choices, {}, &Choice::cost);
  std::vector<Candidate> candidates;
  for (const Choice& choice : choices) {
    candidates.push_back(tiled(op, launch, gpu, choice));
    candidates.back().is_worth_timing = choice.cost < kHopeless * choices[0].cost;
  }
  // A vendor's product is compared with this one's, since an epilogue such as relu can hide a wrong element.
  MatmulOp storing = op;
  storing.keeps_product = true;
  const std::string plain =
      fmt::format("plain_matmul<{}, {}, {}>", types_text(op), product_text(storing), kFlatThreads);
  candidates.push_back({.name = std::string(kPlainCandidate),
                        .stages = {{"", flat_kernel(plain, op, launch), launch.flops, launch.bytes_moved}},
                        .is_worth_timing = false});
  return candidates;
}

KernelSource epilogue_kernel(const Launch& launch) {
  const auto& op = std::get<MatmulOp>(launch.op);
  return flat_kernel(fmt::format("apply_epilogue<{}, {}, {}>", stored_type(op.output), product_text(op), kFlatThreads),
                     op, launch);
}

}  // namespace scoria::gpu
