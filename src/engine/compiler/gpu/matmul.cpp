// Candidates from kernels/common/matmul.h.
#include <algorithm>
#include <numeric>

#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/hopper.h"
#include "engine/compiler/gpu/library_product.h"
#include "engine/compiler/gpu/product_tiles.h"
#include "engine/compiler/gpu/writer.h"
#include "engine/compiler/memory.h"

namespace scoria::gpu {
namespace {

// Of 8-bit operands that are copied for a vendor's library: the bytes that it wants their lines aligned to, and a tile.
constexpr int64_t kLibraryAlignment = 16, kCopiedTile = 128;

int64_t vector_of(const MatmulOp& op) { return std::gcd(op.n, kWidestAccess); }

std::string product_text(const MatmulOp& op) { return product_text(op, sources_of(op)); }

std::string as_function(const std::string& epilogue) {
  return fmt::format("[&](long row, int column, auto product, auto... meanwhile) INLINED {{\n{}  }}",
                     epilogue.empty() ? kMeanwhile : epilogue);
}

KernelSource call_with_epilogue(const std::string& function, const std::string& epilogue, const Launch& launch,
                                int64_t groups, int threads, const std::string& order = "") {
  return make_kernel("matmul.h", fmt::format("  {}(call, {});\n", function, epilogue), groups, threads,
                     entries_of(launch), order);
}

// A thread for each vector of C.
KernelSource flat_kernel(const std::string& function, const MatmulOp& op, const Launch& launch) {
  return call_with_epilogue(function, as_function(op.epilogue), launch,
                            ceil_div(op.batch * op.m * op.n / vector_of(op), kFlatThreads), kFlatThreads);
}

// As OperandTile in kernels/hopper/matmul.h takes them.
std::array<TensorMap, 2> maps_of(const MatmulOp& op, const ProductTile& tile) {
  const auto map_of = [&](int operand, const Source& x, int64_t lines, int64_t tile_lines, int64_t batch_stride) {
    const TensorMap::Axis batch{batch_stride == 0 ? 1 : op.batch, batch_stride};
    if (x.is_transposed())
      return TensorMap{operand, {{{64, 1, 64}, {op.k, x.depth, tile.k}, {lines / 64, 64, tile_lines / 64}, batch}}};
    return TensorMap{operand, {{{op.k, 1, tile.k}, {lines, x.line, std::min<int64_t>(tile_lines, 256)}, {}, batch}}};
  };
  const auto [a, b] = sources_of(op);
  return {map_of(0, a, op.m, tile.m, op.a.batch), map_of(1, b, op.n, tile.n, op.b.batch)};
}

// The slab takes the sums in so many parts as leave room for the tile's stages.
int64_t slab_bytes(const MatmulOp& op, const TileChoice& choice, int64_t parts) {
  return choice.tile.m * (choice.tile.n / parts + kRowPadding) * size_of(choice.splits > 1 ? DType::f32 : op.output);
}
int64_t ring_bytes(const ProductTile& tile) { return tile.stages * (tile.m + tile.n) * tile.k * 2 + kBarrierBytes; }
int64_t slab_parts(const MatmulOp& op, const TileChoice& choice, const Architecture& gpu) {
  int64_t parts = 1;
  while (ring_bytes(choice.tile) + slab_bytes(op, choice, parts) > gpu.shared_bytes) parts *= 2;
  return parts;
}

std::vector<TileChoice> warpgroup_choices(const MatmulOp& op, const Launch& launch, const Architecture& gpu) {
  const auto [a, b] = sources_of(op);
  const auto suits = [](const Source& x, int64_t lines) {
    return x.vector >= 8 && (!x.is_transposed() || lines % 64 == 0);
  };
  if (!gpu.has_warpgroups || size_of(op.operands) != 2 || op.n % 8 != 0 || !suits(a, op.m) || !suits(b, op.n))
    return {};
  const auto tile_of = [](int64_t m, int64_t n, int stages, int finishers) {
    const bool is_wide = n > 256;
    return ProductTile{.m = m,
                       .n = n,
                       .k = is_wide ? 32 : 64,
                       .waves_m = is_wide ? 1 : 2,
                       .waves_n = is_wide ? 2 : 1,
                       .loop = MainLoop::warpgroup,
                       .stages = stages,
                       .owns_rows = is_wide,
                       .finishers = finishers};
  };
  // Of equal estimates the first is the best guess. A fourth stage leaves room for only part of the slab, so those that
  // multiply wait for the epilogue, which only a long sum repays.
  constexpr int64_t kLongSum = 4096;
  const int stages = op.k < kLongSum ? 3 : 4;
  std::vector<ProductTile> tiles{tile_of(128, 256, stages, 1), tile_of(128, 256, 7 - stages, 1),
                                 tile_of(128, 128, 5, 1)};
  if (!op.epilogue.empty() || !op.row_epilogues.empty()) tiles.push_back(tile_of(128, 256, 3, 2));
  if (!op.row_epilogues.empty() && tile_width_for(op.row_epilogues[0].length, op.n) > 256)
    tiles.insert(tiles.end(), {tile_of(64, 512, 4, 1), tile_of(64, 512, 4, 2)});
  std::vector<TileChoice> choices;
  for (const ProductTile& tile : tiles) {
    TileChoice choice = best_split(op, tile, launch.instances, gpu);
    const int64_t parts = slab_parts(op, choice, gpu);
    if (!can_map(maps_of(op, tile), launch) || (parts > 1 && choice.tile.owns_rows)) continue;
    choice.tile.shared_bytes = ring_bytes(tile) + slab_bytes(op, choice, parts);
    choices.push_back(choice);
  }
  return choices;
}

KernelSource tiled_kernel(const MatmulOp& op, const Launch& launch, const Architecture& gpu, const TileChoice& choice) {
  const auto& [tile, splits, cost] = choice;
  const std::string shapes = product_text(op, sources_of(op), tile) + ", " + tile_text(choice, launch.instances);
  const std::string epilogue = tile.owns_rows ? op.row_epilogues[0].text : as_function(splits > 1 ? "" : op.epilogue);
  if (tile.loop == MainLoop::warpgroup) {
    const std::string body = fmt::format("  warpgroup_matmul<{}, {}, {}, {}>(call, {});\n", types_text(op), shapes,
                                         slab_parts(op, choice, gpu), tile.finishers, epilogue);
    return persistent_kernel("hopper/matmul.h", body, tiles_of(op, tile) * splits, 2 + tile.finishers,
                             tile.shared_bytes, maps_of(op, tile), launch);
  }
  KernelSource kernel = call_with_epilogue(fmt::format("matmul<{}, {}>", types_text(op), shapes), epilogue, launch,
                                           tiles_of(op, tile) * splits, tile.waves_m * tile.waves_n * gpu.wave,
                                           fmt::format("TileOrder<{}>::renumbered", shapes));
  // Two workgroups of 16 waves share four SIMDs, so that one multiplies while the other is in its epilogue.
  kernel.waves = tile.waves_m * tile.waves_n == 16 ? 8 : 2;
  kernel.shared_bytes = tile.shared_bytes;
  return kernel;
}

Candidate tiled(const MatmulOp& op, const Launch& launch, const Architecture& gpu, const TileChoice& choice) {
  const int64_t splits = choice.splits;
  Candidate result{.name = name_of(choice.tile) + (splits > 1 ? fmt::format(" split {}", splits) : ""),
                   .uses_matrix_unit = op.is_tf32 || has_matrix_unit_for(op.operands, gpu)};
  KernelSource kernel = tiled_kernel(op, launch, gpu, choice);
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
  std::vector<TileChoice> choices = warpgroup_choices(op, launch, gpu);
  for (const ProductTile& tile : tiles_for(op, sources_of(op), gpu))
    choices.push_back(best_split(op, tile, launch.instances, gpu));
  std::ranges::stable_sort(choices, {}, &TileChoice::cost);
  std::vector<Candidate> candidates;
  for (const TileChoice& choice : choices) {
    candidates.push_back(tiled(op, launch, gpu, choice));
    Candidate& added = candidates.back();
    added.is_worth_timing = choice.cost < kHopeless * choices[0].cost;
    if (!choice.tile.owns_rows) added.stages = with_row_epilogues_apart(std::move(added.stages), launch);
  }
  // A vendor's product is compared with this one's, since an epilogue such as relu can hide a wrong element.
  MatmulOp storing = op;
  storing.keeps_product = true;
  const std::string plain =
      fmt::format("plain_matmul<{}, {}, {}>", types_text(op), product_text(storing), kFlatThreads);
  candidates.push_back({.name = std::string(kPlainCandidate),
                        .stages = with_row_epilogues_apart(
                            {{"", flat_kernel(plain, op, launch), launch.flops, launch.bytes_moved}}, launch),
                        .is_worth_timing = false});
  return candidates;
}

LibraryProduct library_product(const Launch& launch) {
  const auto& op = std::get<MatmulOp>(launch.op);
  LibraryProduct result{op};
  if (!op.epilogue.empty()) {
    result.after = {flat_kernel(
        fmt::format("apply_epilogue<{}, {}, {}>", stored_type(op.output), product_text(op), kFlatThreads), op, launch)};
  }
  for (Stage& stage : row_epilogue_stages(launch)) result.after.push_back(std::move(stage.kernel));
  if (!is_float8(op.operands) || op.batch > 1 || op.k % kLibraryAlignment != 0) return result;
  const Sources sources = sources_of(op);
  for (const int operand : {0, 1}) {
    const Source& source = operand == 0 ? sources.a : sources.b;
    if (!source.is_transposed()) continue;
    const int64_t lines = operand == 0 ? op.m : op.n;
    const std::string body = fmt::format(
        "  transpose_operand<E4m3, Transposition{{.operand = {}, .lines = {}, .depth = {}, .source = {}, .offset = {}, "
        ".tile = {}}}, {}>(call);\n",
        operand, lines, op.k, source_text(source, lines % kCopiedTile != 0, op.k % kCopiedTile != 0),
        result.scratch_bytes, kCopiedTile, kFlatThreads);
    result.before.push_back(make_kernel("transposition.h", body,
                                        ceil_div(lines, kCopiedTile) * ceil_div(op.k, kCopiedTile), kFlatThreads,
                                        entries_of(launch)));
    result.copies.at(operand) = result.scratch_bytes;
    result.scratch_bytes += round_up(lines * op.k, kGpuAlignment);
    if (operand == 0) result.op.a = {.row = op.k, .column = 1, .alignment = kLibraryAlignment};
    if (operand == 1) result.op.b = {.row = 1, .column = op.k, .alignment = kLibraryAlignment};
  }
  return result;
}

}  // namespace scoria::gpu
