// The tasks are listed anew for each call, from the groups' ends. An element's sum does not depend on how its group is
// cut, so results repeat whatever the other groups hold.
#include <cstring>

#include "engine/device/cpu/block_product.h"

namespace scoria::cpu {
namespace {

// An odd depth keeps rows from being read as whole words, which a group's depth need not be.
MatmulOp with_any_depth(MatmulOp op) {
  op.k |= 1;
  return op;
}

class GroupedMatmul : BlockProduct {
 public:
  GroupedMatmul(const GroupedMatmulOp& op, Workshop& workshop)
      : BlockProduct(op.sums_rows ? with_any_depth(op.product) : op.product, workshop),
        sums_rows_(op.sums_rows),
        most_rows_(round_up(sums_wait_ ? kMostWaitingRows : 2 * kMostWaitingRows, strip_rows())),
        columns_(round_up(ceil_div(op_.n, ceil_div(op_.n, kBlockColumns)), simd_.columns)) {
    reserve_scratch(most_rows_);
    const int64_t cuts = ceil_div(op_.m, most_rows_);
    tasks_.resize(sums_rows_ ? op_.batch * cuts : op_.batch + cuts);
  }

  void operator()(void* const* operands) {
    const int64_t across = ceil_div(op_.n, columns_);
    const int64_t count = list_tasks(static_cast<const int32_t*>(operands[GroupedMatmulOp::kEnds]));
    workshop_->pool.parallel_for(count * across, [&](int64_t number, int thread) {
      auto [group, block] = tasks_[number / across];
      block.column = number % across * columns_;
      block.columns = std::min(columns_, op_.n - block.column);
      const int64_t row = block.row + (sums_rows_ ? group * op_.m : 0), bytes = size_of(op_.output);
      char* c = static_cast<char*>(operands[3]) + (row * op_.n + block.column) * bytes;
      if (block.depth > 0) return multiply(operands, group, block, c, thread);
      for (int64_t i = 0; i < block.rows; ++i) std::memset(c + i * op_.n * bytes, 0, block.columns * bytes);
    });
  }

 private:
  struct Task {
    int64_t group;
    Block block;
  };

  // The largest come first, so that the threads end together.
  int64_t list_tasks(const int32_t* ends) {
    auto next = tasks_.begin();
    for (int64_t group = 0, start = 0; group < op_.batch; start = ends[group++]) {
      const int64_t own = ends[group] - start, rows = sums_rows_ ? op_.m : own;
      if (own == 0 && (!sums_rows_ || op_.accumulate)) continue;
      const int64_t each = round_up(ceil_div(rows, ceil_div(rows, most_rows_)), strip_rows());
      for (int64_t row = 0; row < rows; row += each) {
        const int64_t count = std::min(each, rows - row);
        *next++ = {group, sums_rows_ ? Block{row, 0, count, 0, start, own} : Block{start + row, 0, count, 0, 0, op_.k}};
      }
    }
    std::ranges::sort(tasks_.begin(), next, std::greater(), [](const Task& x) { return x.block.rows * x.block.depth; });
    return next - tasks_.begin();
  }

  bool sums_rows_;
  int64_t most_rows_, columns_;
  std::vector<Task> tasks_;
};

}  // namespace

Kernel prepare(const GroupedMatmulOp& op, Workshop& workshop) {
  if (Kernel thin = prepare_thin_matmul(op, workshop)) return thin;
  return GroupedMatmul(op, workshop);
}

}  // namespace scoria::cpu
