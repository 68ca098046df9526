#pragma once

// sm_80 and newer: mma.sync on waves of 32. Its first operand is our column operand, so that a lane owns whole parts of
// columns, as on AMD.

#include "nvidia/ampere_memory.h"
// This needs the wave that the one above describes.
#include "common/unit.h"

// A lane holds the same words of its lines whatever their type.
template <int Depth>
struct MmaLayout {
  static constexpr int kDepth = Depth, kWords = 4, kRows = 4, kRowRun = 2;
  static constexpr int kRowLines = 2, kColumnLines = 2, kGroupStride = 1;
  static constexpr unsigned group(unsigned lane) { return lane % 4; }
  static constexpr unsigned row_line(unsigned lane) { return lane / 4; }
  static constexpr unsigned column_line(unsigned lane) { return lane / 4; }
  static constexpr unsigned first_word(unsigned lane) { return group(lane) * kWords; }
  static constexpr unsigned row(unsigned group, unsigned r) { return 2 * group + r % 2 + r / 2 * 8; }

  // One ldmatrix reads 16 lines, 32 bytes deep, as four matrices. They must come in the order of mma.sync's registers,
  // or ptxas copies them for every use: the column operand has both halves of the lines first, and the other both
  // depths.
  static constexpr bool kReadsFragments = true;
  static constexpr unsigned line_half(Side side, unsigned matrix) {
    return side == Side::rows ? matrix / 2 : matrix % 2;
  }
  static constexpr unsigned depth_half(Side side, unsigned matrix) {
    return side == Side::rows ? matrix % 2 : matrix / 2;
  }
  template <Side S, class Read>
  static INLINE void read_matrices(U<4>* runs, Read read_four) {
    const unsigned lane = lane_index();
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const U<4> x = read_four(half, lane % 8, line_half(S, lane / 8), depth_half(S, lane / 8));
      UNROLL
      for (int i = 0; i < 4; ++i) runs[line_half(S, i)][2 * half + depth_half(S, i)] = x[i];
    }
  }
  template <Side S, class At>
  static INLINE void read_fragment(U<4>* runs, At at) {
    read_matrices<S>(runs, [&](int half, unsigned row, unsigned of_lines, unsigned of_depth)
                               INLINED { return ldmatrix(at(row + 8 * of_lines, 4 * of_depth, 8 * half)); });
  }

  template <class Instruction>
  static INLINE void multiply_with(Instruction instruction, const U<4>* rows, const U<4>* columns, F<4>* sums) {
    UNROLL
    for (int k = 0; k < kWords; k += 2) {
      const U<4> a{columns[0][k], columns[1][k], columns[0][k + 1], columns[1][k + 1]};
      UNROLL
      for (int r = 0; r < kRows; r += 2) {
        const F<4> c{sums[0][r], sums[0][r + 1], sums[1][r], sums[1][r + 1]};
        const F<4> d = instruction(a, part<2>(rows[r / 2], k), c);
        UNROLL
        for (int i = 0; i < 4; ++i) sums[i / 2][r + i % 2] = d[i];
      }
    }
  }
};

template <class T>
  requires(sizeof(T) == 2)
struct Unit<T> : MmaLayout<32> {
  using Element = T;

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
    const auto instruction = [](U<4> a, U<2> b, F<4> c)
                                 INLINED { return kIsSame<T, Bf16> ? mma_sync_bf16(a, b, c) : mma_sync_f16(a, b, c); };
    multiply_with(instruction, rows, columns, sums);
  }

  static INLINE U<4> chain(F<8> sums, int) { return packed<T>(sums); }

  // A lane's rows of the sums are its depths of a fragment, so the two orders are one.
  static constexpr bool kReadsTransposed = true;
  template <Side S, Order, class At>
  static INLINE void read_transposed(U<4>* runs, At at) {
    read_matrices<S>(runs, [&](int half, unsigned row, unsigned of_lines, unsigned of_depth)
                               INLINED { return ldmatrix_trans(at(row + 8 * of_depth, 4 * of_lines, 16 * half)); });
  }
};

template <>
struct Unit<Tf32> : MmaLayout<16> {
  using Element = float;

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
    multiply_with([](U<4> a, U<2> b, F<4> c) INLINED { return mma_sync_tf32(a, b, c); }, rows, columns, sums);
  }
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
// From sm_90 to sm_110 only newer instructions than mma.sync multiply 8-bit floats. ptxas would widen them too, but
// with three additions for each instruction. This stands behind the vendor's library, at about the speed of 16 bits.
template <Float8 Rows, Float8 Columns>
struct Unit<Rows, Columns> : MmaLayout<64> {
  using Element = unsigned char;

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      U<4> wide_rows[2], wide_columns[2];
      UNROLL
      for (int i = 0; i < 2; ++i) {
        wide_rows[i] = each<4>([&](int w) -> unsigned { return four_as_f16<Rows>(rows[i][2 * half + w / 2])[w % 2]; });
        wide_columns[i] =
            each<4>([&](int w) -> unsigned { return four_as_f16<Columns>(columns[i][2 * half + w / 2])[w % 2]; });
      }
      Unit<F16>::multiply(wide_rows, wide_columns, sums);
    }
  }
};
#else
// sm_89, and from sm_120 on.
template <Float8 Rows, Float8 Columns>
struct Unit<Rows, Columns> : MmaLayout<64> {
  using Element = unsigned char;

  // On sm_89 this instruction's sums are reported to keep 13 bits of fraction, so the long sum is kept outside it.
  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
#define MMA(first, second) mma_sync_##first##_##second(a, b, c)
    const auto instruction = [](U<4> a, U<2> b, F<4> c) INLINED { return FOR_FLOAT8_TYPES(Columns, Rows, MMA); };
#undef MMA
    F<4> terms[kColumnLines] = {};
    multiply_with(instruction, rows, columns, terms);
    UNROLL
    for (int i = 0; i < kColumnLines; ++i) sums[i] += terms[i];
  }
};
#endif
