// Every shape here is the result of compiling: tests/gpu/attention_test.cpp checks them for spills in a full run.
#include "engine/compiler/gpu/attention_tiles.h"

#include <algorithm>

#include "engine/compiler/gpu/candidates.h"

namespace scoria::gpu {
namespace {

// clang-format off
// In the tables, a tile is {waves, columns, rows, slice, held, parked, stages}.

// Operands in shared memory are f32: for f32 itself, and for any type on plain multiply-adds.
AttentionTiles f32_tiles(int64_t size, bool has_unit) {
  if (has_unit && size <= 128) return {.forward        = {4, 16, 32, 32, 1, 0, 2},
                                       .key_gradients  = {8, 16, 16, 16, 1, 0, 2},
                                       .from_stored    = {4, 32, 16, 16, 0, 0, 2},
                                       .by_recomputing = {4, 16, 16, 16, 2, 0, 1}};
  if (has_unit)                return {.forward        = {4, 16, 16, 16, 1, 0, 1},
                                       .key_gradients  = {8, 16, 16, 16, 1, 0, 1},
                                       .from_stored    = {4, 16, 16, 16, 0, 0, 2},
                                       .by_recomputing = {4, 16, 16, 16, 1, 0, 1}};
  if (size <= 128)             return {.forward        = {8, 16, 32, 32, 0, 0, 2},
                                       .key_gradients  = {8, 16, 16, 16, 0, 0, 2},
                                       .from_stored    = {8, 16, 16, 16, 0, 0, 2},
                                       .by_recomputing = {8, 16, 16, 16, 0, 0, 2}};
  return                              {.forward        = {8, 16, 16, 16, 0, 0, 1, /*prefetches=*/false},
                                       .key_gradients  = {8, 16, 16, 16, 0, 0, 1, /*prefetches=*/false},
                                       .from_stored    = {8, 16, 16, 16, 0, 0, 1, /*prefetches=*/false},
                                       .by_recomputing = {8, 16, 16, 16, 0, 0, 1, /*prefetches=*/false}};
}

// With 16 columns a warp, each 512 bytes read from shared memory would feed two clocks of an H100's tensor cores, and
// take four. So the data-centre GPUs take 32 columns, and park the operand that then does not fit the registers. The
// others lack the memory for that, and have slower tensor cores.
AttentionTiles ampere_tiles(int64_t size, bool can_park) {
  if (size <= 64)  return {.forward        = {4, 32, 64, 64, 1, 0, 3},
                           .key_gradients  = {8, 32, 32, 32, 1, 0, 3},
                           .from_stored    = {4, 32, 64, 64, 0, 0, 3},
                           .by_recomputing = {4, 32, 64, 32, 2, 0, 2}};
  if (size <= 128) return {.forward        = can_park ? AttentionTile{4, 32, 32, 32, 1, 128, 3}
                                                      : AttentionTile{8, 16, 64, 64, 1, 0, 3},
                           .key_gradients  = can_park ? AttentionTile{8, 32, 32, 32, 1, 128, 3}
                                                      : AttentionTile{8, 16, 64, 64, 1, 0, 2},
                           .from_stored    = {4, 32, 64, 64, 0, 0, 3},
                           .by_recomputing = {8, 16, 64, 32, 2, 0, 2}};
  return                  {.forward        = {8, 16, 32, 32, 1, 128, 2},
                           .key_gradients  = {8, 16, 32, 32, 1, 96, 2},
                           .from_stored    = {8, 16, 32, 32, 0, 0, 3},
                           .by_recomputing = {8, 16, 32, 32, 0, 0, 2}};
}

AttentionTiles cdna4_tiles(int64_t size) {
  if (size <= 128) return {.forward        = {8, 32, 64, 64, 1, 0, 3},
                           .key_gradients  = {8, 32, 64, 64, 1, 0, 2},
                           .from_stored    = {4, 32, 64, 64, 0, 0, 2},
                           .by_recomputing = {8, 32, 64, 32, 2, 0, 2}};
  return                  {.forward        = {8, 32, 32, 32, 1, 128, 2},
                           .key_gradients  = {8, 16, 64, 64, 1, 0, 2},
                           .from_stored    = {4, 32, 32, 32, 0, 0, 3},
                           .by_recomputing = {8, 16, 32, 32, 2, 0, 2}};
}

AttentionTiles cdna_tiles(int64_t size) {
  if (size <= 64)  return {.forward        = {4, 64, 64, 32, 1, 0, 2},
                           .key_gradients  = {8, 32, 64, 64, 1, 0, 2},
                           .from_stored    = {4, 32, 64, 64, 0, 0, 1},
                           .by_recomputing = {4, 32, 32, 32, 2, 0, 2}};
  if (size <= 128) return {.forward        = {8, 32, 64, 64, 1, 0, 2},
                           .key_gradients  = {8, 32, 32, 32, 1, 0, 2},
                           .from_stored    = {4, 32, 64, 64, 0, 0, 1},
                           .by_recomputing = {4, 32, 32, 32, 2, 0, 1}};
  return                  {.forward        = {8, 16, 32, 32, 1, 0, 2},
                           .key_gradients  = {8, 16, 32, 32, 1, 0, 1},
                           .from_stored    = {4, 32, 32, 32, 0, 0, 2},
                           .by_recomputing = {8, 16, 32, 32, 2, 0, 1}};
}

// Shared memory keeps up with 16 columns a wave here.
AttentionTiles rdna4_tiles(int64_t size) {
  if (size <= 64)  return {.forward        = { 4, 32, 64, 32, 1, 0, 2},
                           .key_gradients  = { 8, 32, 32, 32, 1, 0, 2},
                           .from_stored    = { 4, 32, 32, 32, 0, 0, 2},
                           .by_recomputing = { 8, 16, 32, 32, 2, 0, 2}};
  if (size <= 128) return {.forward        = { 8, 16, 64, 64, 1, 0, 2},
                           .key_gradients  = {16, 16, 32, 32, 1, 0, 2},
                           .from_stored    = { 4, 32, 32, 32, 0, 0, 2},
                           .by_recomputing = { 8, 16, 32, 16, 2, 0, 2},
                           .other_forward  = {{8, 32, 32, 32, 1, 96, 1}}};
  return                  {.forward        = { 8, 16, 32, 32, size <= 192 ? 1 : 0, 0, 2},
                           .key_gradients  = {16, 16, 32, 32, 0, 0, 1},
                           .from_stored    = { 8, 16, 32, 32, 0, 0, 2},
                           .by_recomputing = { 8, 16, 32, 16, 0, 0, 1}};
}

// On RDNA3 and gfx125x an operand takes eight registers.
AttentionTiles wide_operand_tiles(int64_t size, int min_slice) {
  if (size <= 64)  return {.forward        = { 8, 16, 64, 32, 1, 0, 2},
                           .key_gradients  = {16, 16, 32, 32, 1, 0, 2},
                           .from_stored    = { 4, 32, 32, 32, 0, 0, 2},
                           .by_recomputing = { 8, 16, 32, min_slice, 2, 0, 2}};
  if (size <= 128) return {.forward        = { 8, 16, 32, 32, 1, 0, 2},
                           .key_gradients  = { 8, 16, 32, 32, 1, 32, 2},
                           .from_stored    = { 8, 16, 32, 32, 0, 0, 2},
                           .by_recomputing = { 8, 16, 32, min_slice, 1, 0, 1}};
  return                  {.forward        = {16, 16, 32, min_slice, 0, 0, 2},
                           .key_gradients  = {16, 16, 32, 32, 0, 0, 1, /*prefetches=*/false},
                           .from_stored    = { 8, 16, 32, 32, 0, 0, 2},
                           .by_recomputing = {16, 16, 32, min_slice, 0, 0, 1}};
}
// clang-format on

int64_t larger_size(const AttentionOp& op) { return std::max(op.head_size, op.value_size); }

bool has_16_bit_operands(const AttentionOp& op, const Architecture& gpu) {
  return op.dtype != DType::f32 && has_matrix_unit_for(op.dtype, gpu);
}

// Before CDNA, a SIMD has 256 registers for each lane in all. So it gets one wave with the columns of two.
bool is_gcn(const Architecture& gpu) { return gpu.wave == 64 && !gpu.family.has_matrix_unit; }
AttentionTile for_gcn(AttentionTile tile) {
  tile.waves /= 2;
  tile.columns *= 2;
  tile.waves_in_simd = 1;
  return tile;
}

AttentionTiles tiles_of_family(const AttentionOp& op, const Architecture& gpu) {
  const std::string_view family = gpu.family.name;
  const int64_t size = larger_size(op);
  if (!has_16_bit_operands(op, gpu)) return f32_tiles(size, has_matrix_unit_for(op.dtype, gpu));
  if (family == "ampere") return ampere_tiles(size, gpu.shared_bytes >= 160 << 10);
  if (family == "cdna") return gpu.has_async_copy ? cdna4_tiles(size) : cdna_tiles(size);
  return family == "rdna4" ? rdna4_tiles(size) : wide_operand_tiles(size, family == "rdna3" ? 16 : 32);
}

}  // namespace

AttentionTiles best_attention_tiles(const AttentionOp& op, const Architecture& gpu) {
  AttentionTiles tiles = tiles_of_family(op, gpu);
  const bool is_portable = !has_16_bit_operands(op, gpu) || (!gpu.has_async_copy && gpu.family.name != "rdna4");
  const auto adapt = [&](AttentionTile& tile, int64_t held_size) {
    tile.is_portable = is_portable;
    tile.parked = std::min(tile.parked, static_cast<int>(held_size / 32 * 32));
    if (is_gcn(gpu)) tile = for_gcn(tile);
  };
  for (AttentionTile* tile : {&tiles.forward, &tiles.from_stored, &tiles.by_recomputing}) adapt(*tile, op.head_size);
  if (tiles.other_forward) adapt(*tiles.other_forward, op.head_size);
  adapt(tiles.key_gradients, larger_size(op));
  // Left alone, a row epilogue takes the two registers that keep a second workgroup out.
  if (gpu.family.name == "rdna4" && tiles.key_gradients.waves == 16 && larger_size(op) <= 128)
    tiles.key_gradients.waves_in_simd = 8;
  return tiles;
}

AttentionTiles portable_attention_tiles(const AttentionOp& op, const Architecture& gpu) {
  const bool is_wide = larger_size(op) > 128;
  const int rows = has_16_bit_operands(op, gpu) ? 32 : 16;
  const int held = has_matrix_unit_for(op.dtype, gpu) && !is_wide ? 1 : 0;
  const AttentionTile tile{8, 16, rows, rows, held, 0, 1, /*prefetches=*/!is_wide};
  AttentionTiles tiles{.forward = tile, .key_gradients = tile, .by_recomputing = tile};
  if (!is_wide || is_gcn(gpu)) tiles.forward.waves = 4;
  if (is_gcn(gpu)) tiles.forward.waves_in_simd = 1;
  return tiles;
}

}  // namespace scoria::gpu
