#include <algorithm>
#include <cstring>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {

// Tasks share out the bytes of a slice, so that each takes the ids in their order.
Kernel prepare(const IndexCopyOp& op, Workshop& workshop) {
  const int64_t bytes = op.inner * op.element_bytes,
                tasks = std::clamp<int64_t>(op.outer * bytes / 65536, 1, workshop.pool.threads());
  return [op, bytes, tasks, &workshop](void* const* operands) {
    workshop.pool.parallel_for(tasks, [&](int64_t task, int) {
      const auto* ids = static_cast<const int32_t*>(operands[0]);
      const int64_t end = op.outer * bytes * (task + 1) / tasks;
      for (int64_t at = op.outer * bytes * task / tasks; at < end;) {
        const int64_t outer = at / bytes, within = at % bytes, size = std::min(bytes - within, end - at);
        for (int64_t i = 0; i < op.count; ++i) {
          if (!is_below(ids[i], op.length)) continue;
          std::memcpy(static_cast<char*>(operands[2]) + (outer * op.length + ids[i]) * bytes + within,
                      static_cast<const char*>(operands[1]) + (outer * op.count + i) * bytes + within, size);
        }
        at += size;
      }
    });
  };
}

}  // namespace scoria::cpu
