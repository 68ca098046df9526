// With so few rows, packing B would cost more than the products, so it is read where it lies.
#include <algorithm>
#include <array>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

constexpr int64_t kMostRows = 4, kLeastDepth = 64, kTaskColumns = 64;

}  // namespace

Kernel prepare_thin_matmul(const MatmulOp& op, Workshop& workshop) {
  if (op.m > kMostRows || op.k < kLeastDepth || op.a.column != 1 || op.b.row != 1 || op.accumulate || op.symmetric)
    return {};
  return [op, pool = &workshop.pool, simd = workshop.isa.simd(op.operands)](void* const* operands) {
    const int64_t blocks = ceil_div(op.n, kTaskColumns);
    pool->parallel_for(op.batch * blocks, [&](int64_t task, int) {
      const int64_t batch = task / blocks, first = task % blocks * kTaskColumns;
      const int64_t columns = std::min(kTaskColumns, op.n - first);
      const Lines a{operands[0], op.operands, op.a.row, 1}, b{operands[1], op.operands, op.b.column, 1};
      std::array<float, kMostRows * kTaskColumns> sums;
      simd.dots(a.from(0, batch * op.a.batch), op.m, b.from(first, batch * op.b.batch), columns, op.k, sums.data());
      for (int64_t row = 0; row < op.m; ++row) {
        char* c = static_cast<char*>(operands[2]) + ((batch * op.m + row) * op.n + first) * size_of(op.output);
        simd.convert(&sums[row * columns], DType::f32, c, op.output, columns);
      }
    });
  };
}

}  // namespace scoria::cpu
