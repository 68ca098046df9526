#include <algorithm>
#include <cmath>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {
namespace {

// A task runs along the axis with so many neighbouring lines, whose last results are then still in the nearest cache.
constexpr int64_t kScannedLines = 1024;

// `step` takes the result before, the place of its factor, and the next input.
template <class T, class Step>
void scan_lines(const ScanOp& op, const T* x, T* out, int64_t first, int64_t lines, Step step) {
  const int64_t stride = op.is_reversed ? -op.inner : op.inner;
  int64_t at = first + (op.is_reversed ? (op.length - 1) * op.inner : 0);
  std::copy_n(x + at, lines, out + at);
  for (int64_t left = op.length - 1; left > 0; --left, at += stride) {
    const T* __restrict before = out + at;
    T* __restrict next = out + at + stride;
    const int64_t factors = std::max(at, at + stride);
    for (int64_t i = 0; i < lines; ++i) next[i] = step(before[i], factors + i, x[at + stride + i]);
  }
}

template <class T>
void scan_part(const ScanOp& op, void* const* operands, int64_t first, int64_t lines) {
  const auto* x = static_cast<const T*>(operands[0]);
  auto* second = static_cast<T*>(operands[1]);
  if (op.kind == ScanKind::max) {
    scan_lines(op, x, second, first, lines,
               [](T before, int64_t, T next) { return before > next || std::isnan(before) ? before : next; });
  } else if constexpr (std::is_integral_v<T>) {
    scan_lines(op, x, second, first, lines,
               [](T before, int64_t, T next) { return static_cast<T>(static_cast<uint64_t>(before) + next); });
  } else if (op.kind == ScanKind::sum) {
    scan_lines(op, x, second, first, lines, [](T before, int64_t, T next) { return before + next; });
  } else {
    scan_lines(op, x, static_cast<T*>(operands[2]), first, lines,
               [second](T before, int64_t factor, T next) { return second[factor] * before + next; });
  }
}

}  // namespace

Kernel prepare(const ScanOp& op, Workshop& workshop) {
  const int64_t across = ceil_div(op.inner, kScannedLines), parts = op.outer * across;
  const int64_t tasks = std::clamp<int64_t>(op.outer * op.length * op.inner / 32768, 1,
                                            std::min<int64_t>(parts, workshop.pool.threads()));
  const auto run = op.dtype == DType::f32   ? scan_part<float>
                   : op.dtype == DType::i32 ? scan_part<int32_t>
                                            : scan_part<int64_t>;
  return [=, &workshop](void* const* operands) {
    workshop.pool.parallel_for(tasks, [&](int64_t task, int) {
      for (int64_t part = parts * task / tasks; part < parts * (task + 1) / tasks; ++part) {
        const int64_t line = part % across * kScannedLines;
        run(op, operands, part / across * op.length * op.inner + line, std::min(kScannedLines, op.inner - line));
      }
    });
  };
}

}  // namespace scoria::cpu
