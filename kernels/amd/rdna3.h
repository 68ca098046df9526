#pragma once

// gfx11: WMMA on waves of 32. Both halves of a wave hold whole lines, and their rows of the sums alternate.

#include "amd/amd.h"
#include "common/unit.h"

template <class T>
  requires(sizeof(T) == 2)
struct Unit<T> : AmdLayout<16, 8, 8> {
  using Element = T;
  static constexpr int kRowRun = 1;
  static constexpr unsigned first_word(unsigned) { return 0; }
  static constexpr unsigned row(unsigned group, unsigned r) { return 2 * r + group; }

  static INLINE void multiply(const U<8>* rows, const U<8>* columns, F<8>* sums) {
    if constexpr (kIsSame<T, Bf16>) {
      *sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(words_as<short>(*rows), words_as<short>(*columns), *sums);
    } else {
      *sums =
          __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(words_as<_Float16>(*rows), words_as<_Float16>(*columns), *sums);
    }
  }

  static INLINE U<8> chain(F<8> sums, int) {
    const U<4> own = packed<T>(sums),
               other = each<4>([&](int i) -> unsigned {
                 return __builtin_amdgcn_permlanex16(own[i], own[i], 0x76543210, 0xfedcba98, false, false);
               });
    const bool is_first = group(lane_index()) == 0;
    return __builtin_shufflevector(is_first ? own : other, is_first ? other : own, 0, 1, 2, 3, 4, 5, 6, 7);
  }
};
