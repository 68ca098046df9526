#pragma once

// One task's part of a matmul. It packs a block of B that stays in its second-level cache, and passes strips of A's
// rows over it.

#include <algorithm>

#include "engine/device/cpu/int16_product.h"
#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {

class BlockProduct {
 public:
  static constexpr int64_t kBlockColumns = 256;
  // Bounds the f32 sums that wait in scratch for a bf16 result.
  static constexpr int64_t kMostWaitingRows = 96 * kStripRows;

  struct Block {
    int64_t row, column, rows, columns;
    int64_t first_depth = 0, depth = 0;
    bool is_lower = false;  // What lies above the diagonal may be left out.
  };

 protected:
  BlockProduct(const MatmulOp& op, Workshop& workshop, const Word* rounded_b = nullptr)
      : op_(op),
        workshop_(&workshop),
        rounded_b_(rounded_b),
        simd_(workshop.isa.simd(op.operands)),
        int16_(int16_unit(workshop.isa)) {
    const int64_t per_word = simd_.per_word();
    const bool has_rows_of_words = op.a.column == 1 && op.k % per_word == 0 && op.a.row % per_word == 0;
    reads_left_in_place_ = op.operands == simd_.format && (has_rows_of_words || (op.a.row == 1 && per_word == 1));
    pairs_across_ = op.a.row == 1 && per_word == 2;
    sums_wait_ = op.output == DType::bf16 && simd_.steps(op.k) > kBlockSteps;
  }

  // For blocks of up to so many rows.
  void reserve_scratch(int64_t rows) {
    ScratchLayout layout;
    right_ = layout.take(kBlockSteps * kBlockColumns);
    left_ = layout.take(kBlockSteps * kPackedRows);
    sums_ = layout.take(sums_wait_ ? rows * kBlockColumns : 0);
    workshop_->reserve_scratch(op_.is_int16 ? kInt16ScratchWords : layout.words());
  }

  // Blocks with a multiple of this many rows waste nothing.
  int64_t strip_rows() const {
    return op_.is_int16 ? int16_.floats.columns : pairs_across_ ? simd_.columns : kStripRows;
  }

  // Of that entry of the batch. `c` is the block's first element.
  void multiply(void* const* operands, int64_t batch, const Block& block, char* c, int thread) const {
    const Lines a{operands[0], op_.operands, op_.a.batch, 0}, b{operands[1], op_.type_of_b(), op_.b.batch, 0};
    const Lines left =
        Lines{a.from(batch, 0).data, op_.operands, op_.a.row, op_.a.column}.from(block.row, block.first_depth);
    const Lines right =
        Lines{b.from(batch, 0).data, b.dtype, op_.b.column, op_.b.row}.from(block.column, block.first_depth);
    if (!op_.is_int16) return multiply_floats(left, right, c, block, workshop_->scratch(thread));
    Int16Product product{left,  right,          block.rows,    block.columns, block.depth, reinterpret_cast<float*>(c),
                         op_.n, op_.accumulate, block.is_lower};
    if (rounded_b_ != nullptr)
      product.rounded_b = rounded_b_ + block.column / int16_.floats.columns * int16_.panel_words(op_.k);
    int16_.multiply(product, int16_.floats, workshop_->scratch(thread));
  }

  MatmulOp op_;
  Workshop* workshop_;
  const Word* rounded_b_;
  Simd simd_;
  Int16Unit int16_;
  bool reads_left_in_place_, sums_wait_;

 private:
  static constexpr int64_t kBlockSteps = kMostStripSteps, kPackedRows = 16 * kStripRows;
  static_assert(kBlockColumns <= kMostInt16Columns);

  // The rows of A that lie packed, in panels of so many.
  struct Packed {
    int64_t begin, end, panel;
  };

  Packed pack_left(const Lines& a, int64_t row, int64_t rows, int64_t depth, Word* to) const {
    if (pairs_across_ && rows - row >= simd_.columns) {
      simd_.pack_right(a.from(row, 0), simd_.columns, depth, to);
      return {row, row + simd_.columns, simd_.columns};
    }
    const int64_t end = std::min(row + kPackedRows, rows);
    simd_.pack_left(a.from(row, 0), end - row, depth, to);
    return {row, end, kStripRows};
  }

  // A part of the next panel's depth, into the second-level cache.
  void fetch_panel(const Lines& a, int64_t begin, int64_t end) const {
    for (int64_t depth = begin; depth < end; ++depth) {
      for (int64_t line = 0; line < simd_.columns; line += 32) __builtin_prefetch(a.from(line, depth).data, 0, 2);
    }
  }

  void multiply_floats(const Lines& a, const Lines& b, char* c, const Block& block, Word* scratch) const {
    const int64_t rows = block.rows, columns = block.columns, all_steps = simd_.steps(block.depth);
    const int64_t most_depth = ceil_div(all_steps, ceil_div(all_steps, kBlockSteps)) * simd_.per_word();
    float* sums = sums_wait_ ? reinterpret_cast<float*>(scratch + sums_) : reinterpret_cast<float*>(c);
    const int64_t sums_row = sums_wait_ ? kBlockColumns : op_.n;
    // An operand that starts in the middle of a word cannot be read as words.
    const bool in_place = reads_left_in_place_ && reinterpret_cast<uintptr_t>(a.data) % sizeof(Word) == 0;
    for (int64_t start = 0; start < block.depth; start += most_depth) {
      const int64_t depth = std::min(most_depth, block.depth - start), steps = simd_.steps(depth);
      simd_.pack_right(b.from(0, start), columns, depth, scratch + right_);
      Strip strip{.steps = steps,
                  .left_row = in_place ? a.line_stride / simd_.per_word() : 1,
                  .left_step = a.depth_stride,
                  .right = scratch + right_,
                  .right_panel = steps * simd_.columns,
                  .from_row = sums_row,
                  .fetches_ahead = in_place};
      const bool is_last = start + depth == block.depth;
      strip.to_row = is_last ? op_.n : sums_row;
      strip.to_dtype = is_last ? op_.output : DType::f32;
      Packed packed{};
      for (int64_t row = 0; row < rows; row += strip.rows) {
        if (in_place) {
          strip.rows = std::min<int64_t>(kStripRows, rows - row);
          strip.left = static_cast<const Word*>(a.from(row, start).data);
        } else {
          if (row == packed.end) packed = pack_left(a.from(0, start), row, rows, depth, scratch + left_);
          const int64_t line = (row - packed.begin) % packed.panel;
          strip.rows = std::min<int64_t>({kStripRows, packed.end - row, packed.panel - line});
          strip.left = scratch + left_ + (row - packed.begin - line) * steps + line;
          strip.left_step = packed.panel;
          if (packed.panel != kStripRows && packed.end < rows)
            fetch_panel(a.from(packed.end, start), depth * line / packed.panel,
                        depth * (line + strip.rows) / packed.panel);
        }
        strip.columns = block.is_lower ? std::min(columns, round_up(row + strip.rows, simd_.columns)) : columns;
        strip.from = start > 0 || op_.accumulate ? sums + row * sums_row : nullptr;
        strip.to = is_last ? static_cast<void*>(c + row * op_.n * size_of(op_.output)) : sums + row * sums_row;
        simd_.multiply(strip);
      }
    }
  }

  bool pairs_across_;  // A's rows lie side by side, and are paired a whole vector at a time, as B's columns are.
  int64_t right_ = 0, left_ = 0, sums_ = 0;  // In a thread's scratch.
};

}  // namespace scoria::cpu
