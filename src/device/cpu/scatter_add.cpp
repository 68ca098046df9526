#include <algorithm>

#include "device/cpu/kernels.h"

namespace scoria::cpu {

// Each table row belongs to one task, which adds to it in the order of the ids.
Kernel prepare_scatter_add(const ScatterAddOp& op, Workshop& workshop) {
  const int64_t tasks = std::clamp<int64_t>(op.count * op.width / 32768, 1, workshop.pool.threads());
  return [op, tasks, &workshop](void* const* operands) {
    workshop.pool.parallel_for(tasks, [&](int64_t task, int) {
      const auto* ids = static_cast<const int32_t*>(operands[0]);
      for (int64_t i = 0; i < op.count; ++i) {
        if (ids[i] < 0 || ids[i] >= op.table_rows || ids[i] % tasks != task) continue;
        const float* row = static_cast<const float*>(operands[1]) + i * op.width;
        float* sums = static_cast<float*>(operands[2]) + ids[i] * op.width;
        for (int64_t j = 0; j < op.width; ++j) sums[j] += row[j];
      }
    });
  };
}

}  // namespace scoria::cpu
