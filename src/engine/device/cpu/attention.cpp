// Keys and values are packed once. Each task then takes a tile of queries through the key tiles that it sees, with a
// running softmax, so that only six rows of scores exist at a time.
#include <span>

#include "engine/device/cpu/attention_tiles.h"

namespace scoria::cpu {
namespace {

constexpr int64_t kKeyTile = 256;
constexpr int64_t kQueryTile = 16 * kStripRows;

int64_t packed_tile_words(const AttentionOp& op, const Simd& simd) {
  return simd.packed_words(kKeyTile, op.head_size) + simd.packed_words(op.value_size, kKeyTile);
}

class Attention {
 public:
  Attention(const AttentionOp& op, Workshop& workshop)
      : op_(op),
        workshop_(&workshop),
        simd_(workshop.isa.simd(op.dtype)),
        key_tiles_(ceil_div(op.keys, kKeyTile)),
        width_(round_up(op.value_size, simd_.columns)) {
    ScratchLayout layout;
    queries_ = layout.take(kQueryTile * simd_.steps(op.head_size));
    sums_ = layout.take(kQueryTile * width_);
    workshop.reserve_scratch(layout.words());
  }

  void operator()(void* const* operands) const {
    workshop_->pool.parallel_for(op_.batch * op_.key_heads * key_tiles_, [&](int64_t task, int) {
      const int64_t batch = task / key_tiles_ / op_.key_heads, head = task / key_tiles_ % op_.key_heads;
      const Interval keys = key_tile(task % key_tiles_);
      Word* tile = packed_tile(operands, batch, head, task % key_tiles_);
      simd_.pack_right(head_of(op_, operands[1], op_.k, batch, head).from(keys.begin, 0), keys.size(), op_.head_size,
                       tile);
      simd_.pack_right(transposed(head_of(op_, operands[2], op_.v, batch, head).from(keys.begin, 0)), op_.value_size,
                       keys.size(), values_of(tile));
    });
    const int64_t tiles = ceil_div(op_.queries, kQueryTile), heads = op_.batch * op_.heads;
    workshop_->pool.parallel_for(tiles * heads, [&](int64_t task, int thread) {
      const int64_t first = (tiles - 1 - task % tiles) * kQueryTile;  // Those that see the most keys start first.
      attend(operands, task / tiles / op_.heads, task / tiles % op_.heads,
             {first, std::min(first + kQueryTile, op_.queries)}, workshop_->scratch(thread));
    });
  }

 private:
  Interval key_tile(int64_t tile) const { return {tile * kKeyTile, std::min((tile + 1) * kKeyTile, op_.keys)}; }

  Word* packed_tile(void* const* operands, int64_t batch, int64_t key_head, int64_t tile) const {
    return static_cast<Word*>(operands[5]) +
           ((batch * op_.key_heads + key_head) * key_tiles_ + tile) * packed_tile_words(op_, simd_);
  }
  Word* values_of(Word* tile) const { return tile + simd_.packed_words(kKeyTile, op_.head_size); }

  void attend(void* const* operands, int64_t batch, int64_t head, Interval queries, Word* scratch) const {
    alignas(64) float scores[kStripRows][kKeyTile];
    alignas(64) Word weights[kStripRows][kKeyTile];
    float largest[kQueryTile], totals[kQueryTile] = {};
    std::ranges::fill(largest, -3e38F);
    auto* sums = reinterpret_cast<float*>(scratch + sums_);
    std::fill_n(sums, queries.size() * width_, 0.0F);
    const WordRows q = load_rows(op_, simd_, head_of(op_, operands[0], op_.q, batch, head), op_.head_size, queries,
                                 scratch + queries_);
    const Mask mask(op_, operands + 6, batch);
    const Interval seen = mask.keys_seen(queries);
    for (int64_t index = seen.begin / kKeyTile; index * kKeyTile < seen.end; ++index) {
      const Interval keys = key_tile(index);
      Word* tile = packed_tile(operands, batch, head / (op_.heads / op_.key_heads), index);
      const auto visible = [&](int64_t row, int64_t rows) {
        return mask.keys_seen({queries.begin + row, queries.begin + row + rows}).within(keys).relative_to(keys.begin);
      };
      for (int64_t row = 0; row < queries.size(); row += kStripRows) {
        const int64_t rows = std::min<int64_t>(kStripRows, queries.size() - row);
        const Interval part = visible(row, rows), columns = part.aligned(simd_.columns);
        if (part.size() == 0) continue;
        multiply_by_tile(op_, simd_, q.from(row), rows, op_.head_size, tile, columns, scores[0], kKeyTile);
        for (int64_t i = 0; i < rows; ++i) {
          mask_scores(op_, scores[i], columns, visible(row + i, 1));
          simd_.softmax(
              {scores[i] + columns.begin, columns.size(), op_.scale, weights[i] + columns.begin / simd_.per_word()},
              largest[row + i], totals[row + i], sums + (row + i) * width_, width_);
        }
        add_product(simd_, rows, width_, weights[0], kKeyTile, 1, values_of(tile), keys.size(), part,
                    sums + row * width_);
      }
    }
    float* log_sums = static_cast<float*>(operands[4]) + (batch * op_.heads + head) * op_.queries + queries.begin;
    for (int64_t row = 0; row < queries.size(); ++row, sums += width_) {
      const float share = totals[row] == 0 ? 0 : 1 / totals[row];
      for (float& sum : std::span(sums, width_)) sum *= share;
      simd_.convert(sums, DType::f32,
                    result_row(op_, operands[3], false, op_.value_size, batch, queries.begin + row, head), op_.dtype,
                    op_.value_size);
      log_sums[row] = totals[row] == 0 ? -1e30F : largest[row] + std::log(totals[row]);
    }
  }

  AttentionOp op_;
  Workshop* workshop_;
  Simd simd_;
  int64_t key_tiles_, width_;
  int64_t queries_, sums_;  // In a thread's scratch.
};

}  // namespace

Kernel prepare_attention(const AttentionOp& op, Workshop& workshop) { return Attention(op, workshop); }

int64_t attention_scratch_words(const AttentionOp& op, const Simd& simd) {
  return op.batch * op.key_heads * ceil_div(op.keys, kKeyTile) * packed_tile_words(op, simd);
}

}  // namespace scoria::cpu
