#pragma once

// Choosing a tile for kernels/common/matmul.h, which convolutions use too.

#include <vector>

#include "compiler/plan.h"

namespace scoria::gpu {

// Of a kernel that has no tiles, such as the one that sums a split product's parts.
constexpr int kFlatThreads = 256;

struct ProductTile {
  int64_t m, n, k;
  int waves_m, waves_n;
};

struct TileChoice {
  ProductTile tile;
  int64_t splits;
  double cost;
};

// A tile whose estimate is this many times the best is not timed.
constexpr double kHopeless = 1.5;

// The largest first.
std::vector<ProductTile> tiles_for(const MatmulOp& op, const Architecture& gpu);
int64_t tiles_of(const MatmulOp& op, const ProductTile& tile);
// In multiply-adds of one compute unit. It only ranks the candidates; the GPU times them.
double estimate(const MatmulOp& op, const ProductTile& tile, int64_t splits, int instances, const Architecture& gpu);
TileChoice best_split(const MatmulOp& op, const ProductTile& tile, int instances, const Architecture& gpu);

}  // namespace scoria::gpu
