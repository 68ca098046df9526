// Cuts a product into one block for each task.
#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/device/cpu/block_product.h"

namespace scoria::cpu {
namespace {

// Multiply-adds that take about as long as waking another thread.
constexpr int64_t kSmallProduct = 1 << 16;

class Matmul : BlockProduct {
 public:
  Matmul(const MatmulOp& op, Workshop& workshop, const Word* rounded_b = nullptr)
      : BlockProduct(op, workshop, rounded_b) {
    const int64_t threads = op.batch * op.m * op.n * op.k < kSmallProduct ? 1 : workshop.pool.threads();
    const bool is_halved = op.symmetric && op.n >= 2 * threads * simd_.columns;
    is_halved ? cut_triangle(threads) : cut_rectangle(threads);
    reserve_scratch(blocks_[0].rows);
  }

  void operator()(void* const* operands) const {
    workshop_->pool.parallel_for(op_.batch * std::ssize(blocks_), [&](int64_t task, int thread) {
      const int64_t batch = task / std::ssize(blocks_);
      const Block& block = blocks_[task % std::ssize(blocks_)];
      char* c =
          static_cast<char*>(operands[2]) + ((batch * op_.m + block.row) * op_.n + block.column) * size_of(op_.output);
      multiply(operands, batch, block, c, thread);
      if (block.is_lower) op_.output == DType::f32 ? mirror<uint32_t>(c, block) : mirror<uint16_t>(c, block);
    });
  }

 private:
  // Columns from the diagonal down, in blocks of about equal area.
  void cut_triangle(int64_t threads) {
    const int64_t count = round_up(ceil_div(op_.n, kBlockColumns), threads);
    for (int64_t first = 0; first < op_.n; first += blocks_.back().columns) {
      const int64_t rows = op_.n - first, left = std::max<int64_t>(count - std::ssize(blocks_), 1);
      const double width = static_cast<double>(rows) * (1 - std::sqrt(1 - 1 / static_cast<double>(left)));
      const int64_t panels = std::max<int64_t>(std::lround(width / static_cast<double>(simd_.columns)), 1);
      blocks_.push_back({first, first, rows, std::min({left == 1 ? rows : panels * simd_.columns, kBlockColumns, rows}),
                         0, op_.k, true});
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
    const int64_t fewest_down = sums_wait_ ? ceil_div(op_.m, kMostWaitingRows) : 1,
                  fewest_across = ceil_div(op_.n, kBlockColumns);
    int64_t best = std::numeric_limits<int64_t>::max(), best_rows = op_.m, best_columns = op_.n;
    for (int64_t down = fewest_down; down < fewest_down + threads; ++down) {
      for (int64_t across = fewest_across; across < fewest_across + threads; ++across) {
        const int64_t rows = round_up(ceil_div(op_.m, down), strip_rows()),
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
        blocks_.push_back(
            {row, column, std::min(best_rows, op_.m - row), std::min(best_columns, op_.n - column), 0, op_.k});
      }
    }
  }

  std::vector<Block> blocks_;  // Of one batch entry. The first has the most rows.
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
      unit.round(Lines{operands[1], op.type_of_b(), op.b.column, op.b.row}.from(first, 0),
                 std::min(kColumns, op.n - first), op.k, unit.floats, workshop.scratch(thread),
                 rounded_b + first / unit.floats.columns * unit.panel_words(op.k));
    });
  };
}

Kernel prepare_matmul_of_rounded(const MatmulOp& op, Workshop& workshop, const Word* rounded_b) {
  return Matmul(op, workshop, rounded_b);
}

}  // namespace scoria::cpu
