#include "compiler/gpu/product_tiles.h"

#include <algorithm>

namespace scoria::gpu {
namespace {

// A part of a split sum must be long enough to repay writing its tile.
constexpr int64_t kShortestSplit = 256;

}  // namespace

// A wave's share of a tile is bounded by its registers, and the whole by shared memory: 64 KB on AMD, 48 KB on NVIDIA.
std::vector<ProductTile> tiles_for(const MatmulOp& op, const Architecture& gpu) {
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
  const ProductTile largest = gpu.wave == 64 ? ProductTile{256, 256, k, 2, 4} : ProductTile{256, 128, k, 4, 2};
  return {largest, {128, 128, k, 2, 2}, {64, 64, 2 * k, 2, 2}, {32, 32, 2 * k, 2, 2}};
}

int64_t tiles_of(const MatmulOp& op, const ProductTile& tile) {
  return op.batch * ceil_div(op.m, tile.m) * ceil_div(op.n, tile.n);
}

double estimate(const MatmulOp& op, const ProductTile& tile, int64_t splits, int instances, const Architecture& gpu) {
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

TileChoice best_split(const MatmulOp& op, const ProductTile& tile, int instances, const Architecture& gpu) {
  TileChoice best{tile, 1, estimate(op, tile, 1, instances, gpu)};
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

}  // namespace scoria::gpu
