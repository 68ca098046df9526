#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

// Rows are fetched so many ids ahead, since those of a large table are not in any cache.
constexpr int64_t kAhead = 12;

void add_row(const float* row, float* sums, int64_t width) {
  using Four = float __attribute__((ext_vector_type(4)));
  int64_t j = 0;
  for (Four term, sum; j + 4 <= width; j += 4) {
    std::memcpy(&term, row + j, sizeof term);
    std::memcpy(&sum, sums + j, sizeof sum);
    sum += term;
    std::memcpy(sums + j, &sum, sizeof sum);
  }
#pragma clang loop vectorize(disable) unroll(disable)
  for (; j < width; ++j) sums[j] += row[j];
}

// A NaN passes through.
void keep_larger(const float* row, float* largest, int64_t width) {
  for (int64_t j = 0; j < width; ++j) largest[j] = row[j] > largest[j] || std::isnan(row[j]) ? row[j] : largest[j];
}

// Lists the positions of a task's ids, with no branch that would be mispredicted. Neighbouring rows go to one task, as
// they may share a cache line.
int64_t list_own(const ScatterAddOp& op, const uint32_t* ids, uint64_t task, uint64_t tasks, Word* positions) {
  const auto table_rows = static_cast<uint32_t>(op.table_rows);
  int64_t count = 0;
  for (int64_t i = 0; i < op.count; ++i) {
    const uint32_t mixed = ids[i] / 8 * 0x9e3779b1U;
    positions[count] = static_cast<Word>(i);
    count += static_cast<int>(ids[i] < table_rows) & static_cast<int>(mixed * tasks >> 32 == task);
  }
  return count;
}

}  // namespace

// Each table row belongs to one task, which adds to it in the order of the ids.
Kernel prepare(const ScatterAddOp& op, Workshop& workshop) {
  const int64_t tasks = std::clamp<int64_t>(op.count * op.width / 32768, 1, workshop.pool.threads());
  workshop.reserve_scratch(op.count);
  return [op, tasks, &workshop](void* const* operands) {
    workshop.pool.parallel_for(tasks, [&](int64_t task, int thread) {
      const auto* ids = static_cast<const uint32_t*>(operands[0]);
      const auto* rows = static_cast<const float*>(operands[1]);
      auto* table = static_cast<float*>(operands[2]);
      Word* positions = workshop.scratch(thread);
      const int64_t count = list_own(op, ids, task, tasks, positions), width = op.width;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t later = positions[std::min(i + kAhead, count - 1)];
        __builtin_prefetch(rows + later * width);
        __builtin_prefetch(table + ids[later] * width, 1);
        __builtin_prefetch(table + (ids[later] + 1) * width - 1, 1);
        const float* row = rows + positions[i] * width;
        float* entry = table + ids[positions[i]] * width;
        op.is_max ? keep_larger(row, entry, width) : add_row(row, entry, width);
      }
    });
  };
}

}  // namespace scoria::cpu
