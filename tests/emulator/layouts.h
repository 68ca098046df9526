#pragma once

// Which lane holds which element of D = A B + C, as the vendors document it. It shares nothing with kernels/, and keeps
// the true order of k, which the kernels do not rely on.

#include "emulator/machine.h"

namespace emulator {

struct Position {
  int row, column;
};

struct Layout {
  int wave, m, n, k;
  int a_elements, b_elements, sums;  // In a lane.
  Position (*a)(int lane, int element);
  Position (*b)(int lane, int element);
  Position (*d)(int lane, int element);
};

// On AMD, lane l has row l % 16 of A, and that column of B and D. K and M give the other coordinate from l / 16.
template <int (*K)(int, int), int (*M)(int, int)>
constexpr Layout amd_layout(int wave, int k, int elements, int sums) {
  return {wave,
          16,
          16,
          k,
          elements,
          elements,
          sums,
          [](int l, int e) { return Position{l % 16, K(l / 16, e)}; },
          [](int l, int e) { return Position{K(l / 16, e), l % 16}; },
          [](int l, int r) { return Position{M(l / 16, r), l % 16}; }};
}

template <int Run>
constexpr int in_runs(int group, int element) {
  return Run * group + element;
}
template <int Run, int Groups = 2>
constexpr int in_two_runs(int group, int element) {
  return Groups * Run * (element / Run) + Run * group + element % Run;
}
constexpr int alternating(int group, int element) { return 2 * element + group; }

inline Layout layout_of(Instruction instruction) {
  switch (instruction) {
    case Instruction::mfma_16x16x16:
      return amd_layout<in_runs<4>, in_runs<4>>(64, 16, 4, 4);
    case Instruction::mfma_16x16x32:
      return amd_layout<in_runs<8>, in_runs<4>>(64, 32, 8, 4);
    case Instruction::mfma_16x16x4:
      return amd_layout<in_runs<1>, in_runs<4>>(64, 4, 1, 4);
    case Instruction::mfma_16x16x8:
      return amd_layout<in_runs<2>, in_runs<4>>(64, 8, 2, 4);
    case Instruction::mfma_16x16x128:
      return amd_layout<in_two_runs<16, 4>, in_runs<4>>(64, 128, 32, 4);
    case Instruction::wmma_gfx11:
      return amd_layout<in_runs<0>, alternating>(32, 16, 16, 8);
    case Instruction::wmma_gfx12:
      return amd_layout<in_two_runs<4>, in_runs<8>>(32, 16, 8, 8);
    case Instruction::wmma_gfx125:
      return amd_layout<in_two_runs<8>, in_runs<8>>(32, 32, 16, 8);
    case Instruction::wmma_gfx12_bytes:
      return amd_layout<in_runs<8>, in_runs<8>>(32, 16, 8, 8);
    case Instruction::wmma_gfx125_bytes:
      return amd_layout<in_two_runs<16>, in_runs<8>>(32, 64, 32, 8);
    case Instruction::mma_sync_bytes:
      // mma.m16n8k32, from the PTX manual's matrix fragments.
      return {32,
              16,
              8,
              32,
              16,
              8,
              4,
              [](int l, int e) { return Position{l / 4 + (e & 4) * 2, l % 4 * 4 + (e & 3) + (e & 8) * 2}; },
              [](int l, int e) { return Position{l % 4 * 4 + (e & 3) + (e & 4) * 4, l / 4}; },
              [](int l, int r) { return Position{l / 4 + (r & 2) * 4, l % 4 * 2 + (r & 1)}; }};
    case Instruction::mma_sync_words:
      // mma.m16n8k8, likewise.
      return {32,
              16,
              8,
              8,
              4,
              2,
              4,
              [](int l, int e) { return Position{l / 4 + (e & 1) * 8, l % 4 + (e & 2) * 2}; },
              [](int l, int e) { return Position{l % 4 + e * 4, l / 4}; },
              [](int l, int r) { return Position{l / 4 + (r & 2) * 4, l % 4 * 2 + (r & 1)}; }};
    default:
      // mma.m16n8k16, from the PTX manual's matrix fragments.
      return {32,
              16,
              8,
              16,
              8,
              4,
              4,
              [](int l, int e) { return Position{l / 4 + (e & 2) * 4, l % 4 * 2 + (e & 1) + (e & 4) * 2}; },
              [](int l, int e) { return Position{l % 4 * 2 + (e & 1) + (e & 2) * 4, l / 4}; },
              [](int l, int r) { return Position{l / 4 + (r & 2) * 4, l % 4 * 2 + (r & 1)}; }};
  }
}

}  // namespace emulator
