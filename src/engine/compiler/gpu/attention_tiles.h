#pragma once

// The tile shapes of attention's kernels, for each family and size of head.

#include <optional>

#include "engine/compiler/gpu/architecture.h"
#include "engine/compiler/library_ops.h"

namespace scoria::gpu {

// As kernels/common/attention_tiles.h has it.
struct AttentionTile {
  int waves = 0, columns = 0, rows = 0, slice = 0;
  int held = 0, parked = 0;
  int stages = 1;
  bool prefetches = true;
  bool is_portable = true;
  int waves_in_simd = 2;  // For KernelSource::waves.
};

// One for each kernel.
struct AttentionTiles {
  AttentionTile forward, key_gradients, from_stored, by_recomputing;
  std::optional<AttentionTile> other_forward;  // Worth timing against the first.
};

constexpr int64_t kLargestTiledHead = 256;

// The largest that fit the registers, with the family's own ways of loading.
AttentionTiles best_attention_tiles(const AttentionOp& op, const Architecture& gpu);
// Smaller, with more workgroups, and with no instruction beyond the matrix unit's. Their dQ is always recomputed.
AttentionTiles portable_attention_tiles(const AttentionOp& op, const Architecture& gpu);

}  // namespace scoria::gpu
