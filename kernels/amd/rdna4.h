#pragma once

// gfx120x: WMMA on waves of 32.

#include "amd/amd.h"
#include "common/unit.h"

#define HAS_TRANSPOSING_LOAD 1

// Each lane names 8 neighbouring lines at one depth, and lane l receives line l, 16 bytes deep. These two give the
// first line and the depth that a lane must name. `stride` leads from one depth to the next.
template <class T>
constexpr unsigned transposing_load_line(unsigned lane) {
  return sizeof(T) == 2 ? lane & 24 : (lane & 16) + (lane & 4) * 2;
}
template <class T>
constexpr unsigned transposing_load_depth(unsigned lane) {
  return sizeof(T) == 2 ? lane % 8 : lane % 4 + (lane & 8) / 2;
}
template <class T>
INLINE U<4> load_transposed(T* p, long stride) {
  if constexpr (sizeof(T) == 2) {
    return __builtin_bit_cast(U<4>, __builtin_amdgcn_global_load_tr_b128_v8i16((IN_SPACE(1) V<short, 8>*)p));
  } else {
    const I<2> low = __builtin_amdgcn_global_load_tr_b64_v2i32((IN_SPACE(1) I<2>*)p),
               high = __builtin_amdgcn_global_load_tr_b64_v2i32((IN_SPACE(1) I<2>*)(p + 8 * stride));
    return bits<unsigned>(I<4>{low[0], low[1], high[0], high[1]});
  }
}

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
