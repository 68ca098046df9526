#pragma once

// Sums and maxima across threads. The order is fixed, and every thread ends with the same bits.

#include "common/maths.h"

template <class T>
INLINE T of_lane(T x, unsigned lane) {
  const auto words = __builtin_bit_cast(U<sizeof(T) / 4>, x);
  return __builtin_bit_cast(T, each<sizeof(T) / 4>([&](int i) { return word_of_lane(words[i], lane); }));
}

// Among Count lanes that lie Stride apart. `Total` is Sum or Max of one lane.
template <int Count, int Stride = 1, class Total>
INLINE void share_in_wave(Total& total) {
  UNROLL
  for (int distance = Stride; distance < Count * Stride; distance *= 2)
    total.add(of_lane(total.value[0], lane_index() ^ distance));
}

// Among each Team neighbouring threads. Every thread of the workgroup must call it.
template <int Team, class Total>
INLINE void share_in_team(Total& total) {
  share_in_wave<min(Team, kWave)>(total);
  if constexpr (Team > kWave) {
    struct OfWaves {
      decltype(total.value) totals[1024 / kWave];
    };
    SHARED(OfWaves, of_waves);
    if (lane_index() == 0) of_waves.totals[thread_index() / kWave] = total.value;
    barrier();
    total = {};
    UNROLL
    for (int wave = 0; wave < Team / kWave; ++wave)
      total.add(of_waves.totals[thread_index() / Team * (Team / kWave) + wave]);
    barrier();
  }
}
