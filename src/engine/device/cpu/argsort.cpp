#include <algorithm>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

// Bits that sort as the key does. All NaNs are one, and so are both zeros.
uint32_t sort_code(uint32_t bits, bool is_float) {
  constexpr uint32_t kSign = 1U << 31, kInfinity = 0x7f800000;
  if (!is_float) return bits ^ kSign;
  const uint32_t size = bits & ~kSign;
  return size > kInfinity ? UINT32_MAX : bits > kSign ? kSign - size : kSign + size;
}

}  // namespace

// With its position below it, every key differs, so any sort is stable.
Kernel prepare(const ArgsortOp& op, Workshop& workshop) {
  const int64_t tasks =
      std::clamp<int64_t>(op.rows * op.length / 4096, 1, std::min<int64_t>(op.rows, workshop.pool.threads()));
  workshop.reserve_scratch(2 * op.length);
  return [op, tasks, &workshop](void* const* operands) {
    workshop.pool.parallel_for(tasks, [&](int64_t task, int thread) {
      auto* keys = reinterpret_cast<uint64_t*>(workshop.scratch(thread));
      for (int64_t row = op.rows * task / tasks; row < op.rows * (task + 1) / tasks; ++row) {
        const uint32_t* bits = static_cast<const uint32_t*>(operands[0]) + row * op.length;
        for (int64_t i = 0; i < op.length; ++i)
          keys[i] = uint64_t{sort_code(bits[i], op.is_float) ^ (op.descends ? UINT32_MAX : 0)} << 32 | i;
        // A heap of the first few turns away nearly all of the others with one comparison.
        if (64 * op.count < op.length) {
          std::partial_sort(keys, keys + op.count, keys + op.length);
        } else {
          std::nth_element(keys, keys + op.count, keys + op.length);
          std::sort(keys, keys + op.count);
        }
        std::transform(keys, keys + op.count, static_cast<int32_t*>(operands[1]) + row * op.count,
                       [](uint64_t key) { return static_cast<int32_t>(key); });
      }
    });
  };
}

}  // namespace scoria::cpu
