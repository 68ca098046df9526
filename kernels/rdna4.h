#pragma once

// gfx120x: WMMA on waves of 32.

#include "amd.h"
#include "unit.h"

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
