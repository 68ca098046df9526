#pragma once

// gfx90a, gfx942 and gfx950: MFMA on waves of 64.

#include "amd/amd.h"
#include "common/unit.h"

#ifdef __gfx950__
#include "amd/cdna4_memory.h"
using LayoutOf16Bits = Cdna4Layout<short, 32, 4>;
#else
using LayoutOf16Bits = AmdLayout<32, 4, 4>;
#endif

template <class T>
  requires(sizeof(T) == 2)
struct Unit<T> : LayoutOf16Bits {
  using Element = T;

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
#ifdef __gfx950__
    if constexpr (kIsSame<T, Bf16>) {
      *sums =
          __builtin_amdgcn_mfma_f32_16x16x32_bf16(words_as<__bf16>(*rows), words_as<__bf16>(*columns), *sums, 0, 0, 0);
    } else {
      *sums = __builtin_amdgcn_mfma_f32_16x16x32_f16(words_as<_Float16>(*rows), words_as<_Float16>(*columns), *sums, 0,
                                                     0, 0);
    }
#else
    // Two instructions share one 16-byte read of each operand.
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const U<2> a = part<2>(*rows, 2 * half), b = part<2>(*columns, 2 * half);
      if constexpr (kIsSame<T, Bf16>) {
        *sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(words_as<short>(a), words_as<short>(b), *sums, 0, 0, 0);
      } else {
        *sums = __builtin_amdgcn_mfma_f32_16x16x16f16(words_as<_Float16>(a), words_as<_Float16>(b), *sums, 0, 0, 0);
      }
    }
#endif
  }

  static INLINE U<4> chain(F<8> sums, int) { return packed<T>(sums); }
};

#ifdef __gfx950__
// Only this instruction is faster than those for 16 bits. Its scales are off when they are zero.
template <Float8 Rows, Float8 Columns>
struct Unit<Rows, Columns> : Cdna4Layout<char, 128, 8> {
  using Element = unsigned char;
  static constexpr unsigned first_word(unsigned lane) { return group(lane) * 4; }

  static INLINE void multiply(const U<8>* rows, const U<8>* columns, F<4>* sums) {
    *sums = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(bits<int>(*rows), bits<int>(*columns), *sums,
                                                             kIsSame<Rows, E5m2>, kIsSame<Columns, E5m2>, 0, 0, 0, 0);
  }
};
// Runs of 32 bytes would meet in banks.
template <Float8 Rows, Float8 Columns>
constexpr int kChunkStride<Unit<Rows, Columns>> = 16;
#elif defined(__gfx942__)
// Its 8-bit floats have a bias that is larger by one, so it reads each operand as half its value.
template <Float8 T>
constexpr float kCorrection<T> = 4;

template <Float8 Rows, Float8 Columns>
struct Unit<Rows, Columns> : AmdLayout<64, 4, 4> {
  using Element = unsigned char;

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const long a = words_as<long>(*rows)[half], b = words_as<long>(*columns)[half];
#define MFMA(first, second) __builtin_amdgcn_mfma_f32_16x16x32_##first##_##second(a, b, *sums, 0, 0, 0)
      *sums = FOR_FLOAT8_TYPES(Rows, Columns, MFMA);
#undef MFMA
    }
  }
};

template <>
struct Unit<Tf32> : AmdLayout<16, 4, 4> {
  using Element = float;

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const F<2> a = bits<float>(part<2>(*rows, 2 * half)), b = bits<float>(part<2>(*columns, 2 * half));
      *sums = __builtin_amdgcn_mfma_f32_16x16x8_xf32(a, b, *sums, 0, 0, 0);
    }
  }
};
#endif

// This instruction keeps every bit of f32.
template <>
struct Unit<float> : AmdLayout<16, 4, 4> {
  using Element = float;

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
    UNROLL
    for (int k = 0; k < 4; ++k)
      *sums = __builtin_amdgcn_mfma_f32_16x16x4f32(bits<float>(*rows)[k], bits<float>(*columns)[k], *sums, 0, 0, 0);
  }

  static INLINE U<4> chain(F<4> sums, int) { return bits<unsigned>(sums); }
};
