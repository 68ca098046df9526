// Candidates from attention's kernels in kernels/common.
#include <algorithm>
#include <bit>
#include <numeric>

#include "engine/compiler/gpu/attention_tiles.h"
#include "engine/compiler/gpu/candidates.h"
#include "engine/compiler/gpu/codegen.h"
#include "engine/compiler/gpu/hopper.h"
#include "engine/compiler/gpu/writer.h"

namespace scoria::gpu {
namespace {

// Stands for no bound on a distance, and leaves room to add positions to it.
constexpr int64_t kAnyDistance = 500000000;
// As kernels/common/attention_scratch.h has it.
constexpr int64_t kScoreBlock = 64;
// Of a workgroup in kernels/hopper/attention_tiles.h.
constexpr int64_t kOwnedPositions = 128;
// The stored gradient of the scores may take this part of the memory of a target's flagship, or of the stated memory.
constexpr int64_t kScoreMemoryShare = 32, kUsualGigabytes = 16;
// For smaller heads, the two products that storing saves cost less than its bytes.
constexpr int64_t kMinChannelsToStore = 128;

// Query i sees key j if i - j lies between these.
int64_t nearest_distance(const AttentionOp& op) { return op.causal ? op.queries - op.keys : -kAnyDistance; }
int64_t farthest_distance(const AttentionOp& op) {
  return op.window >= 0 ? nearest_distance(op) + op.window : kAnyDistance;
}

// Of one head's scores, those that the causal mask and the window leave anything of.
int64_t count_score_blocks(const AttentionOp& op) {
  int64_t count = 0;
  for (int64_t key = 0; key < op.keys; key += kScoreBlock) {
    const auto clamped = [&](int64_t query) {
      return std::clamp<int64_t>(query, 0, round_up(op.queries, kScoreBlock));
    };
    count += ceil_div(clamped(key + kScoreBlock + farthest_distance(op)), kScoreBlock) -
             clamped(key + nearest_distance(op)) / kScoreBlock;
  }
  return count;
}

// Of the matrix unit's operands.
int64_t element_bytes(const AttentionOp& op, const Architecture& gpu) {
  return size_of(has_matrix_unit_for(op.dtype, gpu) ? op.dtype : DType::f32);
}

bool is_tiled(const AttentionOp& op) { return std::max(op.head_size, op.value_size) <= kLargestTiledHead; }

// The type and the description that every kernel's template begins with.
std::string attention_text(const AttentionOp& op) {
  const auto heads = [&](const HeadsLayout& x, int64_t size) {
    const int64_t vector = std::gcd(std::gcd(x.alignment, size), std::gcd(x.batch, std::gcd(x.position, x.head)));
    return fmt::format("{{.batch = {}, .position = {}, .head = {}, .size = {}, .vector = {}}}", x.batch, x.position,
                       x.head, size, vector);
  };
  return fmt::format(
      "{}, Attention{{.batch = {}, .queries = {}, .keys = {}, .heads = {}, .key_heads = {}, .nearest = {}, "
      ".farthest = {}, .negates = {}, .is_backward = {}, .has_d_log_sum = {}, .has_documents = {}, .q = {}, .k = {}, "
      ".v = {}, .d_out = {}, .epilogue_operands = {}}}",
      stored_type(op.dtype), op.batch, op.queries, op.keys, op.heads, op.key_heads, nearest_distance(op),
      farthest_distance(op), op.scale < 0, op.backward, op.has_d_log_sum, op.has_documents, heads(op.q, op.head_size),
      heads(op.k, op.head_size), heads(op.v, op.value_size), heads(op.d_out, op.value_size),
      operands_of(op.row_epilogues));
}

std::string tile_name(const AttentionTile& tile) {
  return fmt::format("{}x{}x{}", tile.waves, tile.columns, tile.rows);
}

class AttentionCandidates {
 public:
  AttentionCandidates(const AttentionOp& op, const Launch& launch, const Architecture& gpu)
      : op_(op),
        launch_(launch),
        gpu_(gpu),
        uses_matrix_unit_(has_matrix_unit_for(op.dtype, gpu)),
        element_bytes_(element_bytes(op, gpu)) {}

  Candidate forward(const std::string& kind, const AttentionTile& tile) const {
    const int64_t shared =
        tile.stages * (tile_bytes(tile, op_.head_size) + tile_bytes(tile, op_.value_size)) + parked_bytes(tile);
    const KernelSource kernel = tiled("attention.h", "attention", tile, query_groups(tile), shared);
    return {.name = kind + " " + tile_name(tile),
            .stages = {{"", kernel, launch_.flops, launch_.bytes_moved}},
            .uses_matrix_unit = uses_matrix_unit_};
  }

  Candidate backward(const std::string& kind, const AttentionTiles& tiles, bool stores_scores) const {
    return {.name = fmt::format("{} {}, {} {}", kind, tile_name(tiles.key_gradients),
                                stores_scores ? "stored" : "recomputed",
                                tile_name(stores_scores ? tiles.from_stored : tiles.by_recomputing)),
            .stages = {offsets(), key_gradients(tiles.key_gradients, stores_scores),
                       stores_scores ? from_stored(tiles.from_stored) : by_recomputing(tiles.by_recomputing)},
            .scratch_bytes = offset_bytes() + (stores_scores ? score_bytes() : 0),
            .uses_matrix_unit = uses_matrix_unit_};
  }

  bool suits_warpgroups() const {
    const auto is_aligned = [](const HeadsLayout& x) { return x.alignment % 8 == 0; };
    return gpu_.has_warpgroups && size_of(op_.dtype) == 2 && std::max(op_.head_size, op_.value_size) <= 128 &&
           op_.head_size % 8 == 0 && op_.value_size % 8 == 0 && is_aligned(op_.q) && is_aligned(op_.k) &&
           is_aligned(op_.v) && (!op_.backward || is_aligned(op_.d_out)) && can_map(maps_of_heads(1, 1), launch_);
  }

  Candidate forward_by_warpgroups(bool takes_turns) const {
    const int64_t shared = head_bytes(4 * kOwnedPositions, op_.head_size) +
                           head_bytes(2 * kOwnedPositions, op_.value_size) + slab_bytes(op_.value_size);
    const KernelSource kernel =
        persistent("hopper/attention.h", "warpgroup_attention", op_.queries, op_.heads, shared,
                   maps_of_heads(kOwnedPositions, kOwnedPositions), "", fmt::format(", {}", takes_turns));
    return {.name = takes_turns ? "wgmma turns" : "wgmma",
            .stages = {{"", kernel, launch_.flops, launch_.bytes_moved}},
            .uses_matrix_unit = true};
  }

  Candidate backward_by_warpgroups(const AttentionTile& recomputing, bool stores_scores) const {
    return {.name = stores_scores ? "wgmma, stored" : "wgmma, recomputed " + tile_name(recomputing),
            .stages = {offsets(), key_gradients_by_warpgroups(stores_scores),
                       stores_scores ? from_stored_by_warpgroups() : by_recomputing(recomputing)},
            .scratch_bytes = offset_bytes() + (stores_scores ? score_bytes() : 0),
            .uses_matrix_unit = true};
  }

  Candidate plain() const {
    const int64_t groups = op_.batch * (op_.heads * op_.queries + (op_.backward ? op_.key_heads * op_.keys : 0));
    const std::string body =
        fmt::format("  plain_attention{}<{}>(call);\n", op_.backward ? "_backward" : "", attention_text(op_));
    return {.name = std::string(kPlainCandidate),
            .stages = with_row_epilogues_apart(
                {{"", make_kernel("plain_attention.h", body, groups, gpu_.wave, entries_of(launch_)), launch_.flops,
                  launch_.bytes_moved}},
                launch_),
            .is_worth_timing = false};
  }

 private:
  // What a stage of the backward pass does. Its products and tensors are counted by their channels.
  struct Work {
    int64_t product_channels = 0;
    int64_t query_channels = 0, key_channels = 0;  // Read or written, for each head at each position.
    int64_t other_bytes = 0;                       // Of one instance.
  };

  // Of some gradients, which are counted from d_q.
  struct Epilogues {
    std::string arguments;
    int64_t added_bytes = 0;
  };

  Epilogues epilogues_of(std::initializer_list<int> gradients) const {
    Epilogues all;
    for (const int gradient : gradients) {
      const auto found = std::ranges::find(op_.row_epilogues, kFirstGradientOperand + gradient, &RowEpilogue::result);
      all.arguments += ", " + (found == op_.row_epilogues.end() ? "NoRowEpilogue{}" : found->text);
      all.added_bytes += found == op_.row_epilogues.end() ? 0 : added_bytes(*found, launch_);
    }
    return all;
  }

  Stage stage(const char* name, const KernelSource& kernel, const Work& work) const {
    // The launch's own figure counts five products.
    const double share =
        static_cast<double>(work.product_channels) / static_cast<double>(3 * op_.head_size + 2 * op_.value_size);
    const int64_t elements =
        op_.batch * (work.query_channels * op_.queries * op_.heads + work.key_channels * op_.keys * op_.key_heads);
    return {name, kernel, share * launch_.flops,
            launch_.instances * (elements * size_of(op_.dtype) + work.other_bytes)};
  }

  Stage offsets() const {
    constexpr int kThreads = 256, kTeam = 8;
    const std::string body =
        fmt::format("  attention_offsets<{}, {}, {}>(call);\n", attention_text(op_), kThreads, kTeam);
    const int64_t groups = op_.batch * op_.heads * round_up(op_.queries, kScoreBlock) * kTeam / kThreads;
    const int64_t log_sums = op_.batch * op_.heads * op_.queries * size_of(DType::f32) * (op_.has_d_log_sum ? 2 : 1);
    return stage("offsets", make_kernel("attention_backward.h", body, groups, kThreads, entries_of(launch_)),
                 {.query_channels = 2 * op_.value_size, .other_bytes = log_sums + offset_bytes()});
  }

  Stage key_stage(const KernelSource& kernel, bool stores_scores) const {
    const int64_t both = op_.head_size + op_.value_size;
    return stage(
        "keys", kernel,
        {.product_channels = 2 * both,
         .query_channels = both,
         .key_channels = 2 * both,
         .other_bytes = offset_bytes() + (stores_scores ? score_bytes() : 0) + epilogues_of({1, 2}).added_bytes});
  }
  std::string stored_blocks(bool stores_scores) const {
    return fmt::format(", {}", stores_scores ? count_score_blocks(op_) : 0);
  }

  Stage key_gradients(const AttentionTile& tile, bool stores_scores) const {
    const int64_t keys = int64_t{tile.waves} / 2 * tile.columns;
    const int64_t shared = 2 * tile_bytes(tile, std::max(op_.head_size, op_.value_size)) * tile.stages +
                           keys * tile.rows * size_of(DType::f32) + parked_bytes(tile);
    return key_stage(
        tiled("attention_backward.h", "attention_key_gradients", tile, ceil_div(op_.keys, keys) * op_.key_heads, shared,
              epilogues_of({1, 2}).arguments, stored_blocks(stores_scores)),
        stores_scores);
  }

  Stage key_gradients_by_warpgroups(bool stores_scores) const {
    constexpr int64_t kStages = 3, kPositions = kOwnedPositions + kStages * kScoreBlock, kOfOffsets = 1024;
    const int64_t shared = head_bytes(kPositions, op_.head_size) + head_bytes(kPositions, op_.value_size) +
                           kStages * kOfOffsets + slab_bytes(std::max(op_.head_size, op_.value_size));
    return key_stage(persistent("hopper/attention_backward.h", "warpgroup_key_gradients", op_.keys, op_.key_heads,
                                shared, maps_of_heads(kScoreBlock, kOwnedPositions), epilogues_of({1, 2}).arguments,
                                stored_blocks(stores_scores)),
                     stores_scores);
  }

  Stage stored_query_stage(const KernelSource& kernel) const {
    return stage("queries", kernel,
                 {.product_channels = op_.head_size,
                  .query_channels = op_.head_size,
                  .key_channels = op_.head_size,
                  .other_bytes = score_bytes() + epilogues_of({0}).added_bytes});
  }

  Stage from_stored(const AttentionTile& tile) const {
    const int64_t shared =
        tile.stages * (tile_bytes(tile, op_.head_size) + element_bytes_ * tile.waves * tile.columns * tile.rows);
    return stored_query_stage(tiled("attention_query_gradient.h", "query_gradient_from_stored", tile,
                                    query_groups(tile), shared, epilogues_of({0}).arguments));
  }

  Stage from_stored_by_warpgroups() const {
    constexpr int64_t kStages = 6, kBlock = kScoreBlock * kScoreBlock, kScratchOperand = 9;
    const int64_t blocks = count_score_blocks(op_);
    const int64_t shared =
        kStages * (head_bytes(kScoreBlock, op_.head_size) + 2 * kBlock * element_bytes_) + slab_bytes(op_.head_size);
    const TensorMap of_scores{kScratchOperand,
                              {{{kScoreBlock, 1, kScoreBlock},
                                {kScoreBlock, kScoreBlock, kScoreBlock},
                                {blocks, kBlock},
                                {op_.batch * op_.heads, blocks * kBlock}}},
                              offset_bytes()};
    return stored_query_stage(persistent("hopper/attention_backward.h", "warpgroup_query_gradient", op_.queries,
                                         op_.heads, shared, {maps_of_heads(1, kScoreBlock)[1], of_scores},
                                         epilogues_of({0}).arguments));
  }

  Stage by_recomputing(const AttentionTile& tile) const {
    const int copies_of_keys = gpu_.has_async_copy && !tile.is_portable ? 1 : 2;
    const int64_t shared =
        tile.stages * (copies_of_keys * tile_bytes(tile, op_.head_size) + tile_bytes(tile, op_.value_size));
    const Epilogues epilogue = epilogues_of({0});
    return stage("queries",
                 tiled("attention_query_gradient.h", "query_gradient_by_recomputing", tile, query_groups(tile), shared,
                       epilogue.arguments),
                 {.product_channels = 2 * op_.head_size + op_.value_size,
                  .query_channels = 2 * op_.head_size + op_.value_size,
                  .key_channels = op_.head_size + op_.value_size,
                  .other_bytes = offset_bytes() + epilogue.added_bytes});
  }

  int64_t offset_bytes() const {
    return op_.batch * op_.heads * 2 * round_up(op_.queries, kScoreBlock) * size_of(DType::f32);
  }
  int64_t score_bytes() const { return stored_score_bytes(op_, gpu_); }

  // A kernel does not compile if these come to less shared memory than it has.
  int64_t tile_bytes(const AttentionTile& tile, int64_t size) const {
    return tile.rows * static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(size * element_bytes_, 64)));
  }
  int64_t parked_bytes(const AttentionTile& tile) const {
    const int copies = gpu_.family.name == "rdna3" ? 2 : 1;  // Both halves of its waves hold each line.
    return element_bytes_ * copies * tile.waves * tile.columns * tile.parked;
  }

  int64_t query_groups(const AttentionTile& tile) const {
    return ceil_div(op_.queries, int64_t{tile.waves} * tile.columns) * op_.heads;
  }

  KernelSource tiled(std::string_view header, const char* function, const AttentionTile& tile, int64_t groups_in_row,
                     int64_t shared_bytes, const std::string& epilogues = "", const std::string& more = "") const {
    const std::string body = fmt::format(
        "  {}<{}, AttentionTile{{.waves = {}, .columns = {}, .rows = {}, .slice = {}, .held = {}, .parked = {}, "
        ".stages = {}, .prefetches = {}, .is_portable = {}, .shared_bytes = {}}}{}>(call{});\n",
        function, attention_text(op_), tile.waves, tile.columns, tile.rows, tile.slice, tile.held, tile.parked,
        tile.stages, tile.prefetches, tile.is_portable, shared_bytes, more, epilogues);
    KernelSource kernel =
        make_kernel(header, body, groups_in_row * op_.batch, tile.waves * gpu_.wave, entries_of(launch_));
    kernel.waves = tile.waves_in_simd;
    kernel.shared_bytes = shared_bytes;
    return kernel;
  }

  // Of Q, K, V and any dO, with boxes of so many positions.
  std::vector<TensorMap> maps_of_heads(int64_t queries, int64_t keys) const {
    const auto map_of = [&](int operand, const HeadsLayout& x, int64_t size, bool is_of_keys) {
      return TensorMap{operand,
                       {{{size, 1, 64},
                         {is_of_keys ? op_.keys : op_.queries, x.position, is_of_keys ? keys : queries},
                         {is_of_keys ? op_.key_heads : op_.heads, x.head},
                         {op_.batch, x.batch}}}};
    };
    std::vector<TensorMap> maps{map_of(0, op_.q, op_.head_size, false), map_of(1, op_.k, op_.head_size, true),
                                map_of(2, op_.v, op_.value_size, true)};
    if (op_.backward) maps.push_back(map_of(5, op_.d_out, op_.value_size, false));
    return maps;
  }
  int64_t head_bytes(int64_t positions, int64_t size) const { return positions * round_up(size, 64) * element_bytes_; }
  int64_t slab_bytes(int64_t size) const { return kOwnedPositions * (size + kRowPadding) * element_bytes_; }

  KernelSource persistent(std::string_view header, const char* function, int64_t positions, int64_t heads,
                          int64_t tile_bytes, const std::vector<TensorMap>& maps, const std::string& epilogues,
                          const std::string& more = "") const {
    const int64_t shared = round_up(tile_bytes, kBarrierBytes) + kBarrierBytes;
    const std::string body =
        fmt::format("  {}<{}, {}{}>(call{});\n", function, attention_text(op_), shared, more, epilogues);
    return persistent_kernel(header, body, ceil_div(positions, kOwnedPositions) * heads * op_.batch, 3, shared, maps,
                             launch_);
  }

  const AttentionOp& op_;
  const Launch& launch_;
  const Architecture& gpu_;
  bool uses_matrix_unit_;
  int64_t element_bytes_;
};

}  // namespace

int64_t stored_score_bytes(const AttentionOp& op, const Architecture& gpu) {
  if (!op.backward || !is_tiled(op) || op.head_size + op.value_size < kMinChannelsToStore) return 0;
  // The card at hand must have no say, or a bundle's kernels would not be the ones that it asks for.
  const std::optional<Card> flagship = flagship_of(gpu.name);
  const int64_t memory = (flagship ? flagship->gigabytes : kUsualGigabytes) << 30;
  const int64_t bytes =
      op.batch * op.heads * count_score_blocks(op) * kScoreBlock * kScoreBlock * element_bytes(op, gpu);
  return bytes <= memory / kScoreMemoryShare ? bytes : 0;
}

std::vector<Candidate> candidates_for(const AttentionOp& op, const Launch& launch, const Architecture& gpu) {
  const AttentionCandidates maker(op, launch, gpu);
  if (!is_tiled(op)) return {maker.plain()};
  const AttentionTiles best = best_attention_tiles(op, gpu), portable = portable_attention_tiles(op, gpu);
  std::vector<Candidate> candidates;
  if (op.backward) {
    const bool can_store = stored_score_bytes(op, gpu) > 0;
    if (maker.suits_warpgroups()) {
      if (can_store) candidates.push_back(maker.backward_by_warpgroups(best.by_recomputing, true));
      candidates.push_back(maker.backward_by_warpgroups(best.by_recomputing, false));
    }
    if (can_store) candidates.push_back(maker.backward("tile", best, true));
    candidates.push_back(maker.backward("tile", best, false));
    if (!best.key_gradients.is_portable) candidates.push_back(maker.backward("portable", portable, false));
  } else {
    if (maker.suits_warpgroups()) {
      candidates.push_back(maker.forward_by_warpgroups(true));
      candidates.push_back(maker.forward_by_warpgroups(false));
    }
    candidates.push_back(maker.forward("tile", best.forward));
    if (best.other_forward) candidates.push_back(maker.forward("tile", *best.other_forward));
    candidates.push_back(maker.forward("portable", portable.forward));
  }
  candidates.push_back(maker.plain());
  return candidates;
}

}  // namespace scoria::gpu
