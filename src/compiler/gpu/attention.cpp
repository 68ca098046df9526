// Candidates from kernels/common/attention.h and kernels/common/attention_backward.h.
#include <algorithm>
#include <numeric>

#include "compiler/gpu/candidates.h"
#include "compiler/gpu/codegen.h"
#include "compiler/gpu/writer.h"

namespace scoria::gpu {
namespace {

constexpr int64_t kLargestHead = 128;
// Stands for no bound on a distance, and leaves room to add positions to it.
constexpr int64_t kAnyDistance = 500000000;
// As QueryNotes has it.
constexpr int64_t kNotesPadding = 256;

struct Tile {
  int waves, columns, rows, slice, held;

  std::string text() const {
    return fmt::format("AttentionTile{{{}, {}, {}, {}, {}}}", waves, columns, rows, slice, held);
  }
  std::string name() const { return fmt::format("{}x{}x{}", waves, columns, rows); }
  int64_t groups(int64_t positions) const { return ceil_div(positions, int64_t{waves} * columns); }
};

struct BackwardTiles {
  Tile of_queries, of_keys;
  bool together;  // One workgroup makes both d_k and d_v.
};

// The first of each list is the largest that `scoria plan` shows to fit the registers. The second trades otherwise.
std::vector<Tile> forward_tiles(const AttentionOp& op, const Architecture& gpu) {
  const std::string_view family = gpu.family.name;
  if (!has_matrix_unit_for(op.dtype, gpu)) return {{8, 16, 32, 32, 0}, {4, 16, 16, 16, 0}};
  if (op.dtype == DType::f32) return {{4, 16, 32, 32, 1}, {4, 16, 16, 16, 1}};
  const Tile small{4, 16, 32, 32, 1};
  if (family == "cdna") return {{4, 32, 64, 64, 1}, small};
  if (family == "rdna3") return {{8, 16, 32, 32, 1}, small};
  if (op.head_size <= 64) return {{4, 32, 64, 32, 1}, small};
  return {{8, 16, 64, family == "rdna4" ? 64 : 32, 1}, small};
}

std::vector<BackwardTiles> backward_tiles(const AttentionOp& op, const Architecture& gpu) {
  const std::string_view family = gpu.family.name;
  const bool is_small = op.head_size <= 64;
  const auto both = [](const Tile& tile, bool together) { return BackwardTiles{tile, tile, together}; };
  if (!has_matrix_unit_for(op.dtype, gpu)) return {both({8, 16, 16, 16, 0}, is_small), both({4, 16, 16, 16, 0}, false)};
  if (op.dtype == DType::f32) return {both({4, 16, 16, 16, 2}, true), both({8, 16, 16, 16, 2}, false)};
  if (family == "cdna") {
    const Tile wide{4, 32, 32, 32, 2}, narrow{8, 16, 32, 32, 2};
    return {{wide, narrow, true}, {narrow, wide, false}};
  }
  const int slice = family == "ampere" || family == "gfx125" ? 32 : 16, held = is_small || family == "rdna4" ? 2 : 1;
  if (family == "rdna3" && !is_small)
    return {{{8, 16, 32, 16, 1}, {8, 16, 32, 16, 0}, false}, {{4, 16, 32, 16, 0}, {8, 16, 32, 16, 1}, false}};
  return {both({8, 16, 32, slice, held}, is_small), both({8, 16, 32, slice, held - 1}, !is_small)};
}

std::string attention_text(const AttentionOp& op) {
  const auto heads = [&](const HeadsLayout& x) {
    const int64_t vector =
        std::gcd(std::gcd(x.alignment, op.head_size), std::gcd(x.batch, std::gcd(x.position, x.head)));
    return fmt::format("{{{}, {}, {}, {}}}", x.batch, x.position, x.head, vector);
  };
  const auto dense = [&](int64_t positions, int64_t count) {
    return heads({positions * count * op.head_size, count * op.head_size, op.head_size, kWidestAccess});
  };
  const int64_t nearest = op.causal ? op.queries - op.keys : -kAnyDistance;
  return fmt::format("{}, Attention{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}",
                     stored_type(op.dtype), op.batch, op.queries, op.keys, op.heads, op.key_heads, op.head_size,
                     nearest, op.window >= 0 ? nearest + op.window : kAnyDistance, op.scale < 0, heads(op.q),
                     heads(op.k), heads(op.v), heads(op.d_out), dense(op.queries, op.heads),
                     dense(op.keys, op.key_heads), op.has_documents);
}

class AttentionCandidates {
 public:
  AttentionCandidates(const AttentionOp& op, const Launch& launch, const Architecture& gpu)
      : op_(op), launch_(launch), gpu_(gpu) {}

  Candidate forward(const Tile& tile) const {
    return {"tile " + tile.name(),
            {{"", tiled("attention", tile, tile.groups(op_.queries) * op_.heads), launch_.flops, launch_.bytes_moved}},
            0,
            has_matrix_unit_for(op_.dtype, gpu_)};
  }

  Candidate backward(const BackwardTiles& tiles) const {
    // The launch's own figure counts five products.
    const double of_product = launch_.flops / 5;
    const int64_t of_position = launch_.instances * op_.batch * op_.head_size * size_of(op_.dtype);
    const int64_t of_queries = of_position * op_.queries * op_.heads, of_keys = of_position * op_.keys * op_.key_heads;
    const int64_t passes = tiles.together ? 1 : 2;
    const KernelSource first =
        tiled("attention_query_gradient", tiles.of_queries, tiles.of_queries.groups(op_.queries) * op_.heads);
    const KernelSource second =
        tiled("attention_key_gradients", tiles.of_keys, tiles.of_keys.groups(op_.keys) * op_.key_heads * passes,
              tiles.together ? ", true" : ", false");
    return {
        fmt::format("tiles {}, {}{}", tiles.of_queries.name(), tiles.of_keys.name(), tiles.together ? "" : " apart"),
        {{"queries", first, 3 * of_product, 4 * of_queries + 2 * of_keys},
         {"keys", second, static_cast<double>(3 + passes) * of_product,
          2 * passes * of_queries + (3 + passes) * of_keys}},
        op_.batch * op_.heads * 2 * round_up(op_.queries, kNotesPadding) * size_of(DType::f32),
        has_matrix_unit_for(op_.dtype, gpu_)};
  }

  Candidate plain() const {
    const int64_t groups = op_.batch * (op_.heads * op_.queries + (op_.backward ? op_.key_heads * op_.keys : 0));
    const std::string body =
        fmt::format("  plain_attention{}<{}>(call);\n", op_.backward ? "_backward" : "", attention_text(op_));
    return {.name = std::string(kPlainCandidate),
            .stages = {{"", make_kernel("plain_attention.h", body, groups, gpu_.wave, entries_of(launch_)),
                        launch_.flops, launch_.bytes_moved}},
            .is_worth_timing = false};
  }

 private:
  KernelSource tiled(const char* function, const Tile& tile, int64_t groups_in_row, const char* more = "") const {
    KernelSource kernel =
        make_kernel(op_.backward ? "attention_backward.h" : "attention.h",
                    fmt::format("  {}<{}, {}{}>(call);\n", function, attention_text(op_), tile.text(), more),
                    groups_in_row * op_.batch, tile.waves * gpu_.wave, entries_of(launch_));
    kernel.waves = 2;
    return kernel;
  }

  const AttentionOp& op_;
  const Launch& launch_;
  const Architecture& gpu_;
};

}  // namespace

std::vector<Candidate> candidates_for(const AttentionOp& op, const Launch& launch, const Architecture& gpu) {
  const AttentionCandidates maker(op, launch, gpu);
  std::vector<Candidate> candidates;
  if (op.head_size <= kLargestHead && op.backward) {
    for (const BackwardTiles& tiles : backward_tiles(op, gpu)) candidates.push_back(maker.backward(tiles));
  } else if (op.head_size <= kLargestHead) {
    for (const Tile& tile : forward_tiles(op, gpu)) candidates.push_back(maker.forward(tile));
  }
  candidates.push_back(maker.plain());
  return candidates;
}

}  // namespace scoria::gpu
