#pragma once

// sm_80 and newer: mma.sync on waves of 32. Its first operand is our column operand, so that a lane owns whole parts of
// columns, as on AMD.

#include "ptx.h"
#include "unit.h"

template <class T>
  requires(sizeof(T) == 2)
struct Unit<T> {
  using Element = T;
  static constexpr int kDepth = 32, kWords = 4, kRows = 4, kRowRun = 2;
  static constexpr int kRowLines = 2, kColumnLines = 2, kGroupStride = 1;
  static constexpr unsigned group(unsigned lane) { return lane % 4; }
  static constexpr unsigned row_line(unsigned lane) { return lane / 4; }
  static constexpr unsigned column_line(unsigned lane) { return lane / 4; }
  static constexpr unsigned first_word(unsigned lane) { return group(lane) * kWords; }
  static constexpr unsigned row(unsigned group, unsigned r) { return 2 * group + r % 2 + r / 2 * 8; }

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
    UNROLL
    for (int k = 0; k < kWords; k += 2) {
      const U<4> a{columns[0][k], columns[1][k], columns[0][k + 1], columns[1][k + 1]};
      UNROLL
      for (int r = 0; r < kRows; r += 2) {
        const F<4> c{sums[0][r], sums[0][r + 1], sums[1][r], sums[1][r + 1]};
        const U<2> b = part<2>(rows[r / 2], k);
        const F<4> d = kIsSame<T, Bf16> ? mma_sync_bf16(a, b, c) : mma_sync_f16(a, b, c);
        UNROLL
        for (int i = 0; i < 4; ++i) sums[i / 2][r + i % 2] = d[i];
      }
    }
  }

  static INLINE U<4> chain(F<8> sums, int) { return packed<T>(sums); }
};
