// Candidates from kernels/common/matmul.h.
#include <algorithm>
#include <numeric>

#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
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
  return fmt::format("[&](long row, int column, auto product) INLINED {{\n{}  }}", epilogue);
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

Candidate tiled(const MatmulOp& op, const Launch& launch, const Architecture& gpu, const TileChoice& choice) {
  const auto& [tile, splits, cost] = choice;
  Candidate result{.name = name_of(tile) + (splits > 1 ? fmt::format(" split {}", splits) : ""),
                   .uses_matrix_unit = op.is_tf32 || has_matrix_unit_for(op.operands, gpu)};
  const std::string shapes = product_text(op, sources_of(op), tile) + ", " + tile_text(choice, launch.instances);
  const std::string function = fmt::format("matmul<{}, {}>", types_text(op), shapes);
  const std::string epilogue = tile.owns_rows ? op.row_epilogues[0].text : as_function(splits > 1 ? "" : op.epilogue);
  KernelSource kernel =
      call_with_epilogue(function, epilogue, launch, tiles_of(op, tile) * splits,
                         tile.waves_m * tile.waves_n * gpu.wave, fmt::format("TileOrder<{}>::renumbered", shapes));
  // Two workgroups of 16 waves share four SIMDs, so that one multiplies while the other is in its epilogue.
  kernel.waves = tile.waves_m * tile.waves_n == 16 ? 8 : 2;
  kernel.shared_bytes = tile.shared_bytes;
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
  std::vector<TileChoice> choices;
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
