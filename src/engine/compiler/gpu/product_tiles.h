#pragma once

// Choosing a tile for kernels/common/matmul.h, which convolutions use too. The structures mirror those of wave_tile.h.

#include <vector>

#include "engine/compiler/plan.h"

namespace scoria::gpu {

// Of a kernel that has no tiles, such as the one that sums a split product's parts.
constexpr int kFlatThreads = 256;

// Where an operand lies. Its lines are the rows of A or the columns of B.
struct Source {
  int64_t line, depth;  // Strides.
  int64_t vector;       // Elements that one access can take.

  bool is_transposed() const { return line == 1 && depth != 1; }
};

struct Sources {
  Source a, b;
};

Sources sources_of(const MatmulOp& op);

enum class MainLoop : uint8_t { double_buffer, transposing, multistage, ping_pong, warpgroup };

struct ProductTile {
  int64_t m, n, k;
  int waves_m, waves_n;  // Of warpgroups, in that loop.
  MainLoop loop = MainLoop::double_buffer;
  int stages = 2;
  int64_t shared_bytes = 0;  // 0 for a loop whose memory is static.
  int64_t staggers = 1;
  bool owns_rows = false;
  int finishers = 0;  // Warpgroups that only run the epilogue.
};

struct TileChoice {
  ProductTile tile;
  int64_t splits;
  double cost;
};

// A tile whose estimate is this many times the best is not timed.
constexpr double kHopeless = 1.5;

// Those whose main loop runs on every GPU and takes any operands, the largest first.
std::vector<ProductTile> portable_tiles(const MatmulOp& op, const Architecture& gpu);
// Those whose main loop needs this GPU, and operands that lie as these do.
std::vector<ProductTile> native_tiles(const MatmulOp& op, const Sources& sources, const Architecture& gpu);

// The columns that a tile needs to own an epilogue's rows, which lie side by side in a product's `columns`.
int64_t tile_width_for(int64_t row_length, int64_t columns);
int64_t widest_tile(DType operands, DType output, const Architecture& gpu);
// For a row epilogue that the other tiles are too narrow for. There may be none.
std::vector<ProductTile> wide_tiles(const MatmulOp& op, const Sources& sources, const Architecture& gpu);

// All of those that are worth compiling.
std::vector<ProductTile> tiles_for(const MatmulOp& op, const Sources& sources, const Architecture& gpu);

int64_t tiles_of(const MatmulOp& op, const ProductTile& tile);
// In multiply-adds of one compute unit. It only ranks the candidates; the GPU times them.
double estimate(const MatmulOp& op, const ProductTile& tile, int64_t splits, int instances, const Architecture& gpu);
// Also chooses whether the tile takes the row epilogue itself, which it cannot with a split.
TileChoice best_split(const MatmulOp& op, const ProductTile& tile, int instances, const Architecture& gpu);

// "tile 256x128x64 multistage".
std::string name_of(const ProductTile& tile);
// As template arguments of a kernel. The types are A's, B's and C's.
std::string types_text(const MatmulOp& op);
std::string source_text(const Source& x, bool ragged_lines, bool ragged_depth);
// Without a tile, nothing is ragged.
std::string product_text(const MatmulOp& op, const Sources& sources, const ProductTile& tile = {1, 1, 1, 1, 1});
std::string tile_text(const TileChoice& choice, int instances);

}  // namespace scoria::gpu
