#include "engine/compiler/gpu/product_tiles.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {
namespace {

// A part of a split sum must be long enough to repay writing its tile.
constexpr int64_t kShortestSplit = 256;
// An MI300's L2 cache has 16 channels of 128 bytes, so lines this far apart meet in a quarter of them or fewer.
constexpr int64_t kCrowdedStride = 512, kChannels = 16;

struct LoopFacts {
  const char *enumerator, *name;
  double cost;  // Of a step, beside the portable loop's. A guess from the instructions that it saves.
};
constexpr std::array<LoopFacts, 5> kLoops{{{"double_buffer", "", 1},
                                           {"transposing", " transposing", 0.85},
                                           {"multistage", " multistage", 0.75},
                                           {"ping_pong", " ping-pong", 0.72},
                                           {"warpgroup", " wgmma", 0.55}}};
const LoopFacts& facts_of(const ProductTile& tile) { return kLoops.at(static_cast<size_t>(tile.loop)); }

// A tile of a loop with a ring, whose stages each hold `stage_bytes` of every line. It gets as many stages, up to
// `most_stages`, as leave room for `groups` workgroups on a compute unit.
ProductTile with_ring(ProductTile tile, int64_t stage_bytes, int most_stages, int groups, const Architecture& gpu) {
  const int64_t of_stage = (tile.m + tile.n) * stage_bytes;
  tile.stages = static_cast<int>(std::min<int64_t>(most_stages, gpu.shared_bytes / groups / of_stage));
  tile.shared_bytes = tile.stages * of_stage;
  return tile;
}

// A deep stage has twice the copies, and leaves no registers for checking them against ragged edges.
bool fits_deep_stages(const MatmulOp& op, int64_t m, int64_t n, const Architecture& gpu) {
  return op.m % m == 0 && op.n % n == 0 && op.k % 64 == 0 && 3 * (m + n) * 128 <= gpu.shared_bytes;
}

// Written out round its ring, a loop of more stages than these would outgrow the instruction cache.
std::vector<ProductTile> nvidia_tiles(const MatmulOp& op, const Architecture& gpu) {
  const auto tile = [&](int64_t m, int64_t n, int waves_m, int64_t bytes, int groups) {
    return with_ring({m, n, bytes / size_of(op.operands), waves_m, 2, MainLoop::multistage}, bytes, bytes == 64 ? 4 : 3,
                     groups, gpu);
  };
  // 8-bit floats take more registers: for a second level of sums or for widening, and to be transposed.
  if (is_float8(op.operands)) return {tile(128, 128, 4, 64, 1), tile(64, 64, 2, 128, 2)};
  return {tile(256, 128, 4, fits_deep_stages(op, 256, 128, gpu) ? 128 : 64, 1), tile(128, 128, 2, 64, 2),
          tile(64, 64, 2, 128, 2)};
}

ProductTile staggered(ProductTile tile, const MatmulOp& op, const Sources& sources) {
  const auto is_crowded = [&](const Source& x) {
    return x.depth == 1 && x.line * size_of(op.operands) % kCrowdedStride == 0;
  };
  if (is_crowded(sources.a) || is_crowded(sources.b)) tile.staggers = std::min(kChannels, ceil_div(op.k, tile.k));
  return tile;
}

std::vector<ProductTile> cdna_tiles(const MatmulOp& op, const Sources& sources, const Architecture& gpu) {
  const int64_t k = 128 / size_of(op.operands);
  // gfx950's instruction for 8-bit floats takes 128 bytes of a line, so a wave has registers for fewer lines.
  std::vector<ProductTile> tiles{is_float8(op.operands) && gpu.has_async_copy
                                     ? with_ring({256, 128, k, 4, 2, MainLoop::ping_pong}, 128, 3, 1, gpu)
                                     : with_ring({256, 256, k, 2, 4, MainLoop::ping_pong}, 64, 5, 1, gpu)};
  if (gpu.has_async_copy) tiles.push_back(with_ring({128, 128, k, 2, 2, MainLoop::multistage}, 128, 2, 2, gpu));
  for (ProductTile& tile : tiles) tile = staggered(tile, op, sources);
  return tiles;
}

Source source_of(int64_t line, int64_t depth, const MatrixLayout& layout, const MatmulOp& op, int64_t lines) {
  if (lines == 1) line = 0;
  if (op.k == 1) depth = line == 1 ? 0 : 1;
  const bool is_transposed = line == 1 && depth != 1;
  const int64_t of_start = std::gcd(layout.alignment, op.batch > 1 ? layout.batch : 0);
  const int64_t vector = is_transposed ? std::gcd(of_start, std::gcd(depth, lines))
                         : depth == 1  ? std::gcd(of_start, std::gcd(line, op.k))
                                       : 1;
  return {line, depth, vector};
}

bool suits_transposing_loads(const Source& x) { return x.is_transposed() && x.vector >= 8; }

// In the units of estimate(), for one compute unit, at the ratio of arithmetic to bandwidth that most cards have.
double cost_of_byte(const MatmulOp& op) { return op.operands == DType::f32 ? 31.25 : 125; }

}  // namespace

Sources sources_of(const MatmulOp& op) {
  return {source_of(op.a.row, op.a.column, op.a, op, op.m), source_of(op.b.column, op.b.row, op.b, op, op.n)};
}

// A wave's share of a tile is bounded by its registers, and the whole by static shared memory: 64 KB on AMD, 48 KB on
// NVIDIA.
std::vector<ProductTile> portable_tiles(const MatmulOp& op, const Architecture& gpu) {
  if (op.operands == DType::f32 || !gpu.family.has_matrix_unit) {
    if (gpu.wave == 64) return {{128, 128, 16, 2, 2}, {64, 64, 16, 2, 2}, {32, 32, 16, 2, 2}};
    return {{128, 128, 16, 4, 2}, {64, 64, 16, 2, 2}, {32, 32, 16, 2, 2}};
  }
  // This instruction is 128 deep.
  if (is_float8(op.operands) && gpu.name == "gfx950")
    return {{128, 128, 128, 2, 2}, {64, 64, 128, 2, 2}, {32, 32, 128, 2, 2}};
  const int64_t k = 64 / size_of(op.operands);
  // Within NVIDIA's 255 registers, a thread that also holds the next step's tiles has room for 64 sums.
  if (!gpu.is_amd()) return {{128, 128, k, 4, 2}, {64, 64, 2 * k, 2, 2}, {32, 32, 2 * k, 2, 2}};
  const ProductTile largest = gpu.wave == 64 ? ProductTile{256, 256, k, 2, 4} : ProductTile{256, 128, k, 4, 2};
  std::vector<ProductTile> tiles{largest, {128, 128, k, 2, 2}, {64, 64, 2 * k, 2, 2}, {32, 32, 2 * k, 2, 2}};
  // RDNA3's operands take twice the registers, which leaves none for checking ragged edges.
  const bool is_ragged = op.m % largest.m != 0 || op.n % largest.n != 0 || op.k % k != 0;
  if (gpu.family.name == "rdna3" && is_ragged) tiles.erase(tiles.begin());
  return tiles;
}

std::vector<ProductTile> native_tiles(const MatmulOp& op, const Sources& sources, const Architecture& gpu) {
  if (op.operands == DType::f32 || !gpu.family.has_matrix_unit) return {};
  const auto [a, b] = sources;
  if (gpu.family.name == "rdna4") {
    std::vector<ProductTile> tiles = portable_tiles(op, gpu);
    tiles.pop_back();
    std::erase_if(tiles, [&](const ProductTile& tile) {
      return op.k % tile.k != 0 || (!suits_transposing_loads(a) && !suits_transposing_loads(b));
    });
    for (ProductTile& tile : tiles) tile.loop = MainLoop::transposing;
    return tiles;
  }
  if (std::min(a.vector, b.vector) * size_of(op.operands) < 16) return {};
  if (gpu.family.name == "cdna") return cdna_tiles(op, sources, gpu);
  return gpu.has_async_copy ? nvidia_tiles(op, gpu) : std::vector<ProductTile>();
}

int64_t tile_width_for(int64_t row_length, int64_t columns) {
  return std::has_single_bit(static_cast<uint64_t>(row_length)) ? row_length : columns;
}

int64_t widest_tile(DType operands, DType output, const Architecture& gpu) {
  if (size_of(operands) != 2 || size_of(output) != 2 || !gpu.family.has_matrix_unit) return 128;
  if (gpu.has_async_copy) return 512;
  return gpu.family.name == "rdna4" ? 384 : 256;
}

// A wave has no more sums than in the other tiles, so the wider ones have fewer rows, or more waves.
std::vector<ProductTile> wide_tiles(const MatmulOp& op, const Sources& sources, const Architecture& gpu) {
  if (op.row_epilogues.empty()) return {};
  const int64_t width = tile_width_for(op.row_epilogues[0].length, op.n);
  if (width <= (gpu.wave == 64 ? 256 : 128)) return {};
  if (gpu.has_async_copy) {
    if (std::min(sources.a.vector, sources.b.vector) < 8) return {};
    if (gpu.is_amd())
      return {staggered(with_ring({128, 512, 32, 2, 4, MainLoop::multistage}, 64, 3, 1, gpu), op, sources)};
    ProductTile tile = width <= 256 ? ProductTile{128, 256, 32, 2, 4, MainLoop::multistage}
                                    : ProductTile{64, 512, 32, 1, 8, MainLoop::multistage};
    if (!fits_deep_stages(op, tile.m, tile.n, gpu)) return {with_ring(tile, 64, 4, 1, gpu)};
    tile.k = 64;
    return {with_ring(tile, 128, 3, 1, gpu)};
  }
  ProductTile tile = width <= 256 ? ProductTile{128, 256, 32, 2, 4} : ProductTile{128, 384, 32, 4, 4};
  if (gpu.family.name == "rdna4" && op.k % tile.k == 0 && suits_transposing_loads(sources.b)) {
    tile.loop = MainLoop::transposing;
  } else if (tile.n == 384 && sources.b.is_transposed()) {
    return {};  // The portable loader transposes only a power of two of lines.
  }
  return {tile};
}

std::vector<ProductTile> tiles_for(const MatmulOp& op, const Sources& sources, const Architecture& gpu) {
  std::vector<ProductTile> tiles = native_tiles(op, sources, gpu);
  const bool are_far_ahead = !tiles.empty() && !gpu.is_amd();
  for (const ProductTile& tile : portable_tiles(op, gpu)) {
    // Each candidate costs NVIDIA's driver a compilation, so only a large and a small one stand behind the others.
    if (!are_far_ahead || tile.m == 128 || tile.m == 32) tiles.push_back(tile);
  }
  for (ProductTile tile : wide_tiles(op, sources, gpu)) {
    tile.owns_rows = true;
    // A ring of two stages, as in a consumer card's memory, would leave no copy on its way.
    if (tile.loop != MainLoop::multistage || tile.stages > 2) tiles.push_back(tile);
  }
  return tiles;
}

int64_t tiles_of(const MatmulOp& op, const ProductTile& tile) {
  return op.batch * ceil_div(op.m, tile.m) * ceil_div(op.n, tile.n);
}

double estimate(const MatmulOp& op, const ProductTile& tile, int64_t splits, int instances, const Architecture& gpu) {
  constexpr double kOfOperandElement = 48, kOfResultElement = 96, kOfLaunch = 1 << 22;
  const double of_part_element = 2 * size_of(DType::f32) * cost_of_byte(op);
  const int64_t groups = tiles_of(op, tile) * splits * instances,
                depth = ceil_div(ceil_div(op.k, tile.k), splits) * tile.k;
  const auto area = static_cast<double>(tile.m * tile.n);
  const double of_group = facts_of(tile).cost * static_cast<double>(depth) *
                              (area + kOfOperandElement * static_cast<double>(tile.m + tile.n)) +
                          area * (splits > 1 ? of_part_element : kOfResultElement);
  // A compute unit hides its waits only with a second workgroup.
  const double rounds = std::max(1.3, static_cast<double>(ceil_div(groups, gpu.compute_units)));
  const double of_product = rounds * of_group + (splits > 1 ? kOfLaunch : 0);
  if (op.row_epilogues.empty() || tile.owns_rows) return of_product;
  const int64_t passes = op.row_epilogues[0].keeps_result ? 1 : 2;
  const int64_t bytes = passes * instances * op.batch * op.m * op.n * size_of(op.output);
  return of_product + kOfLaunch + cost_of_byte(op) * static_cast<double>(bytes) / gpu.compute_units;
}

TileChoice best_split(const MatmulOp& op, const ProductTile& tile, int instances, const Architecture& gpu) {
  ProductTile whole = tile;
  whole.owns_rows = !op.row_epilogues.empty() && (tile.n % op.row_epilogues[0].length == 0 || op.n <= tile.n);
  TileChoice best{whole, 1, estimate(op, whole, 1, instances, gpu)};
  // A wide tile has no room to hand out its sums in any other way.
  if (tile.owns_rows) return best;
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

std::string name_of(const ProductTile& tile) {
  return fmt::format("tile {}x{}x{}{}{}", tile.m, tile.n, tile.k, facts_of(tile).name,
                     tile.loop == MainLoop::warpgroup ? fmt::format(" {}+{}", tile.stages, tile.finishers) : "");
}

std::string types_text(const MatmulOp& op) {
  if (op.is_tf32) return fmt::format("Tf32, Tf32, {}", stored_type(op.output));
  return fmt::format("{}, {}, {}", stored_type(op.operands),
                     stored_type(is_float8(op.operands) ? op.right_float8 : op.operands), stored_type(op.output));
}

std::string source_text(const Source& x, bool ragged_lines, bool ragged_depth) {
  return fmt::format("{{.line = {}, .depth = {}, .vector = {}, .ragged_lines = {}, .ragged_depth = {}}}", x.line,
                     x.depth, x.vector, ragged_lines, ragged_depth);
}

std::string product_text(const MatmulOp& op, const Sources& sources, const ProductTile& tile) {
  const bool ragged_depth = op.k % tile.k != 0;
  return fmt::format(
      "Product{{.batch = {}, .m = {}, .n = {}, .k = {}, .a_batch = {}, .b_batch = {}, .a = {}, .b = {}, .vector = {}, "
      ".accumulate = {}, .stores = {}}}",
      op.batch, op.m, op.n, op.k, op.a.batch, op.b.batch, source_text(sources.a, op.m % tile.m != 0, ragged_depth),
      source_text(sources.b, op.n % tile.n != 0, ragged_depth), std::gcd(op.n, kWidestAccess), op.accumulate,
      op.keeps_product);
}

std::string tile_text(const TileChoice& choice, int instances) {
  const ProductTile& tile = choice.tile;
  return fmt::format(
      "ProductTile{{.m = {}, .n = {}, .k = {}, .waves_m = {}, .waves_n = {}, .splits = {}, .instances = {}, "
      ".loop = MainLoop::{}, .stages = {}, .shared_bytes = {}, .staggers = {}, .owns_rows = {}}}",
      tile.m, tile.n, tile.k, tile.waves_m, tile.waves_n, choice.splits, instances, facts_of(tile).enumerator,
      tile.stages, tile.shared_bytes, tile.staggers, tile.owns_rows);
}

}  // namespace scoria::gpu
