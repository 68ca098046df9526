#pragma once

// gfx125x: WMMA on waves of 32, twice as deep as gfx120x's.

#include "amd/amd.h"
#include "common/unit.h"

template <class T>
  requires(sizeof(T) == 2)
struct Unit<T> : AmdLayout<32, 8, 8> {
  using Element = T;

  static INLINE void multiply(const U<8>* rows, const U<8>* columns, F<8>* sums) {
    if constexpr (kIsSame<T, Bf16>) {
      *sums = __builtin_amdgcn_wmma_f32_16x16x32_bf16(false, words_as<__bf16>(*rows), false, words_as<__bf16>(*columns),
                                                      0, *sums, false, false);
    } else {
      *sums = __builtin_amdgcn_wmma_f32_16x16x32_f16(false, words_as<_Float16>(*rows), false,
                                                     words_as<_Float16>(*columns), 0, *sums, false, false);
    }
  }

  static INLINE U<8> chain(F<16> sums, int) { return packed<T>(sums); }
};

template <Float8 Rows, Float8 Columns>
struct Unit<Rows, Columns> : AmdLayout<64, 8, 8> {
  using Element = unsigned char;

  static INLINE void multiply(const U<8>* rows, const U<8>* columns, F<8>* sums) {
#define WMMA(first, second) \
  __builtin_amdgcn_wmma_f32_16x16x64_##first##_##second(bits<int>(*rows), bits<int>(*columns), 0, *sums, false, false)
    *sums = FOR_FLOAT8_TYPES(Rows, Columns, WMMA);
#undef WMMA
  }
};
