#pragma once

// gfx120x: WMMA on waves of 32.

#include "amd/amd.h"
#include "common/unit.h"

template <class T>
  requires(sizeof(T) == 2)
struct Unit<T> : AmdLayout<16, 4, 8> {
  using Element = T;

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<8>* sums) {
    if constexpr (kIsSame<T, Bf16>) {
      *sums =
          __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(words_as<short>(*rows), words_as<short>(*columns), *sums);
    } else {
      *sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(words_as<_Float16>(*rows), words_as<_Float16>(*columns),
                                                               *sums);
    }
  }

  static INLINE U<4> chain(F<8> sums, int) { return packed<T>(sums); }
};

template <Float8 Rows, Float8 Columns>
struct Unit<Rows, Columns> : AmdLayout<32, 4, 8> {
  using Element = unsigned char;

  // Two instructions share one 16-byte read of each operand.
  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<8>* sums) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const I<2> a = bits<int>(part<2>(*rows, 2 * half)), b = bits<int>(part<2>(*columns, 2 * half));
#define WMMA(first, second) __builtin_amdgcn_wmma_f32_16x16x16_##first##_##second##_w32_gfx12(a, b, *sums)
      *sums = FOR_FLOAT8_TYPES(Rows, Columns, WMMA);
#undef WMMA
    }
  }
};
