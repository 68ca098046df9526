// With so few rows, packing B would cost more than the products, so it is read where it lies.
#include <algorithm>
#include <array>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

constexpr int64_t kMostRows = 16, kLeastDepth = 64, kTaskColumns = 64;

// Each result ends with a sum across a vector's lanes, which more rows repay only over a greater depth.
int64_t most_rows(const MatmulOp& op) { return std::clamp<int64_t>(op.k / 64, 4, kMostRows); }

bool lies_along_depth(const MatmulOp& op) {
  return op.k >= kLeastDepth && op.a.column == 1 && op.b.row == 1 && !op.accumulate && !op.symmetric;
}

// From column `first` of that entry of B.
void multiply_columns(const MatmulOp& op, const Simd& simd, const Lines& a, int64_t rows, const void* b, int64_t batch,
                      int64_t first, void* c, int64_t row_of_c) {
  const int64_t columns = std::min(kTaskColumns, op.n - first);
  std::array<float, kMostRows * kTaskColumns> sums;
  simd.dots(a, rows, Lines{b, op.type_of_b(), op.b.column, 1}.from(first, batch * op.b.batch), columns, op.k,
            sums.data());
  for (int64_t row = 0; row < rows; ++row) {
    char* to = static_cast<char*>(c) + ((row_of_c + row) * op.n + first) * size_of(op.output);
    simd.convert(&sums[row * columns], DType::f32, to, op.output, columns);
  }
}

}  // namespace

Kernel prepare_thin_matmul(const MatmulOp& op, Workshop& workshop) {
  if (op.m > most_rows(op) || !lies_along_depth(op)) return {};
  return [op, pool = &workshop.pool, simd = workshop.isa.simd(op.operands)](void* const* operands) {
    const int64_t blocks = ceil_div(op.n, kTaskColumns);
    pool->parallel_for(op.batch * blocks, [&](int64_t task, int) {
      const int64_t batch = task / blocks;
      multiply_columns(op, simd, Lines{operands[0], op.operands, op.a.row, 1}.from(0, batch * op.a.batch), op.m,
                       operands[1], batch, task % blocks * kTaskColumns, operands[2], batch * op.m);
    });
  };
}

Kernel prepare_thin_matmul(const GroupedMatmulOp& grouped, Workshop& workshop) {
  const MatmulOp& op = grouped.product;
  if (grouped.sums_rows || op.m > op.batch || !lies_along_depth(op)) return {};
  return [op, pool = &workshop.pool, simd = workshop.isa.simd(op.operands)](void* const* operands) {
    const auto* ends = static_cast<const int32_t*>(operands[GroupedMatmulOp::kEnds]);
    const int64_t blocks = ceil_div(op.n, kTaskColumns);
    pool->parallel_for(ends[op.batch - 1] * blocks, [&](int64_t task, int) {
      const int64_t row = task / blocks, group = std::upper_bound(ends, ends + op.batch, row) - ends;
      multiply_columns(op, simd, Lines{operands[0], op.operands, op.a.row, 1}.from(row, 0), 1, operands[1], group,
                       task % blocks * kTaskColumns, operands[3], row);
    });
  };
}

}  // namespace scoria::cpu
