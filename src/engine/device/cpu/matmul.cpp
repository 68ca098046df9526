// Each task packs a block of B that stays in its second-level cache, and passes strips of A's rows over it.
#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/device/cpu/int16_product.h"
#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

constexpr int64_t kBlockSteps = kMostStripSteps;
constexpr int64_t kBlockColumns = 256;
static_assert(kBlockColumns <= kMostInt16Columns);
constexpr int64_t kPackedRows = 16 * kStripRows;
// Bounds the f32 sums that wait in scratch for a bf16 result.
constexpr int64_t kMostWaitingRows = 96 * kStripRows;
// Multiply-adds that take about as long as waking another thread.
constexpr int64_t kSmallProduct = 1 << 16;

class Matmul {
 public:
  Matmul(const MatmulOp& op, Workshop& workshop, const Word* rounded_b = nullptr)
      : op_(op),
        workshop_(&workshop),
        rounded_b_(rounded_b),
        simd_(workshop.isa.simd(op.operands)),
        int16_(int16_unit(workshop.isa)) {
    const int64_t steps = simd_.steps(op.k), per_word = simd_.per_word();
    block_depth_ = ceil_div(steps, ceil_div(steps, kBlockSteps)) * per_word;
    const bool has_rows_of_words = op.a.column == 1 && op.k % per_word == 0 && op.a.row % per_word == 0;
    reads_left_in_place_ = op.operands == simd_.format && (has_rows_of_words || (op.a.row == 1 && per_word == 1));
    pairs_across_ = op.a.row == 1 && per_word == 2;
    sums_wait_ = op.output == DType::bf16 && block_depth_ < op.k;
    const int64_t threads = op.batch * op.m * op.n * op.k < kSmallProduct ? 1 : workshop.pool.threads();
    is_halved_ = op.symmetric && op.n >= 2 * threads * simd_.columns;
    is_halved_ ? cut_triangle(threads) : cut_rectangle(threads);
    ScratchLayout layout;
    right_ = layout.take(kBlockSteps * kBlockColumns);
    left_ = layout.take(kBlockSteps * kPackedRows);
    sums_ = layout.take(sums_wait_ ? blocks_[0].rows * kBlockColumns : 0);
    workshop.reserve_scratch(op.is_int16 ? kInt16ScratchWords : layout.words());
  }

  void operator()(void* const* operands) const {
    workshop_->pool.parallel_for(op_.batch * std::ssize(blocks_), [&](int64_t task, int thread) {
      const int64_t batch = task / std::ssize(blocks_);
      const Block& block = blocks_[task % std::ssize(blocks_)];
      const Lines a{operands[0], op_.operands, op_.a.batch, 0}, b{operands[1], op_.operands, op_.b.batch, 0};
      char* c =
          static_cast<char*>(operands[2]) + ((batch * op_.m + block.row) * op_.n + block.column) * size_of(op_.output);
      const Lines left = Lines{a.from(batch, 0).data, op_.operands, op_.a.row, op_.a.column}.from(block.row, 0);
      const Lines right = Lines{b.from(batch, 0).data, op_.operands, op_.b.column, op_.b.row}.from(block.column, 0);
      if (op_.is_int16) {
        run_in_int16(left, right, c, block, workshop_->scratch(thread));
      } else {
        run_task(left, right, c, block.rows, block.columns, workshop_->scratch(thread));
      }
      if (is_halved_) op_.output == DType::f32 ? mirror<uint32_t>(c, block) : mirror<uint16_t>(c, block);
    });
  }

 private:
  struct Block {
    int64_t row, column, rows, columns;
  };

  // Columns from the diagonal down, in blocks of about equal area.
  void cut_triangle(int64_t threads) {
    const int64_t count = round_up(ceil_div(op_.n, kBlockColumns), threads);
    for (int64_t first = 0; first < op_.n; first += blocks_.back().columns) {
      const int64_t rows = op_.n - first, left = std::max<int64_t>(count - std::ssize(blocks_), 1);
      const double width = static_cast<double>(rows) * (1 - std::sqrt(1 - 1 / static_cast<double>(left)));
      const int64_t panels = std::max<int64_t>(std::lround(width / static_cast<double>(simd_.columns)), 1);
      blocks_.push_back(
          {first, first, rows, std::min({left == 1 ? rows : panels * simd_.columns, kBlockColumns, rows})});
    }
  }

  // Copies what lies below the diagonal to its place above. `corner` is on the diagonal.
  template <class Element>
  void mirror(char* corner, const Block& block) const {
    auto* c = reinterpret_cast<Element*>(corner);
    const int64_t n = op_.n;
    for (int64_t first = 0; first < block.rows; first += 8) {
      const int64_t end = std::min(first + 8, block.rows);
      for (int64_t j = 0; j < std::min(block.columns, end); ++j) {
        for (int64_t i = std::max(first, j + 1); i < end; ++i) c[j * n + i] = c[i * n + j];
      }
    }
  }

  // Fewer, larger blocks pack less; their count should divide among the threads.
  void cut_rectangle(int64_t threads) {
    // What fetching an element costs, in multiply-adds.
    const int64_t right_cost = rounded_b_ != nullptr ? 4 : 16,
                  left_cost = reads_left_in_place_ && !op_.is_int16 ? 4 : 16;
    const int64_t strip_rows = op_.is_int16 ? int16_.floats.columns : pairs_across_ ? simd_.columns : kStripRows;
    const int64_t fewest_down = sums_wait_ ? ceil_div(op_.m, kMostWaitingRows) : 1,
                  fewest_across = ceil_div(op_.n, kBlockColumns);
    int64_t best = std::numeric_limits<int64_t>::max(), best_rows = op_.m, best_columns = op_.n;
    for (int64_t down = fewest_down; down < fewest_down + threads; ++down) {
      for (int64_t across = fewest_across; across < fewest_across + threads; ++across) {
        const int64_t rows = round_up(ceil_div(op_.m, down), strip_rows),
                      columns = round_up(ceil_div(op_.n, across), simd_.columns);
        const int64_t rounds = ceil_div(op_.batch * ceil_div(op_.m, rows) * ceil_div(op_.n, columns), threads);
        const int64_t cost = rounds * (rows * columns + right_cost * columns + left_cost * rows);
        if (cost >= best) continue;
        best = cost;
        best_rows = rows;
        best_columns = columns;
      }
    }
    for (int64_t column = 0; column < op_.n; column += best_columns) {
      for (int64_t row = 0; row < op_.m; row += best_rows) {
        blocks_.push_back({row, column, std::min(best_rows, op_.m - row), std::min(best_columns, op_.n - column)});
      }
    }
  }

  void run_in_int16(const Lines& a, const Lines& b, char* c, const Block& block, Word* scratch) const {
    Int16Product product{
        a, b, block.rows, block.columns, op_.k, reinterpret_cast<float*>(c), op_.n, op_.accumulate, is_halved_};
    if (rounded_b_ != nullptr)
      product.rounded_b = rounded_b_ + block.column / int16_.floats.columns * int16_.panel_words(op_.k);
    int16_.multiply(product, int16_.floats, scratch);
  }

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

  void run_task(const Lines& a, const Lines& b, char* c, int64_t rows, int64_t columns, Word* scratch) const {
    float* sums = sums_wait_ ? reinterpret_cast<float*>(scratch + sums_) : reinterpret_cast<float*>(c);
    const int64_t sums_row = sums_wait_ ? kBlockColumns : op_.n;
    // An operand that starts in the middle of a word cannot be read as words.
    const bool in_place = reads_left_in_place_ && reinterpret_cast<uintptr_t>(a.data) % sizeof(Word) == 0;
    for (int64_t start = 0; start < op_.k; start += block_depth_) {
      const int64_t depth = std::min(block_depth_, op_.k - start), steps = simd_.steps(depth);
      simd_.pack_right(b.from(0, start), columns, depth, scratch + right_);
      Strip strip{.steps = steps,
                  .left_row = in_place ? a.line_stride / simd_.per_word() : 1,
                  .left_step = a.depth_stride,
                  .right = scratch + right_,
                  .right_panel = steps * simd_.columns,
                  .from_row = sums_row,
                  .fetches_ahead = in_place};
      const bool is_last = start + depth == op_.k;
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
        strip.columns = is_halved_ ? std::min(columns, round_up(row + strip.rows, simd_.columns)) : columns;
        strip.from = start > 0 || op_.accumulate ? sums + row * sums_row : nullptr;
        strip.to = is_last ? static_cast<void*>(c + row * op_.n * size_of(op_.output)) : sums + row * sums_row;
        simd_.multiply(strip);
      }
    }
  }

  MatmulOp op_;
  Workshop* workshop_;
  const Word* rounded_b_;
  Simd simd_;
  Int16Unit int16_;
  std::vector<Block> blocks_;  // Of one batch entry. The first has the most rows.
  int64_t block_depth_;
  bool reads_left_in_place_, sums_wait_, is_halved_;
  bool pairs_across_;  // A's rows lie side by side, and are paired a whole vector at a time, as B's columns are.
  int64_t right_, left_, sums_;  // In a thread's scratch.
};

}  // namespace

Kernel prepare_matmul(const MatmulOp& op, Workshop& workshop) { return Matmul(op, workshop); }

int64_t rounded_b_words(const MatmulOp& op, const Isa& isa) {
  const Int16Unit unit = int16_unit(isa);
  return ceil_div(op.n, unit.floats.columns) * unit.panel_words(op.k);
}

Kernel prepare_rounding_b(const MatmulOp& op, Workshop& workshop, Word* rounded_b) {
  workshop.reserve_scratch(kInt16ScratchWords);
  return [op, rounded_b, &workshop, unit = int16_unit(workshop.isa)](void* const* operands) {
    constexpr int64_t kColumns = 64;
    workshop.pool.parallel_for(ceil_div(op.n, kColumns), [&](int64_t task, int thread) {
      const int64_t first = task * kColumns;
      unit.round(Lines{operands[1], op.operands, op.b.column, op.b.row}.from(first, 0),
                 std::min(kColumns, op.n - first), op.k, unit.floats, workshop.scratch(thread),
                 rounded_b + first / unit.floats.columns * unit.panel_words(op.k));
    });
  };
}

Kernel prepare_matmul_of_rounded(const MatmulOp& op, Workshop& workshop, const Word* rounded_b) {
  return Matmul(op, workshop, rounded_b);
}

}  // namespace scoria::cpu
