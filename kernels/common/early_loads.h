#pragma once

// Lets a kernel with few waves keep the loads of several epilogues under way. The compiler cannot do that by unrolling,
// since for all it knows one's stores change what the next one loads.
//
// An epilogue first names its loads, then calls `meanwhile` if it was given one, and then does its work. So if
// `meanwhile` calls the next epilogue, all their loads come before any of their stores.

#include "common/vectors.h"

template <class T, int N, int Aligned>
struct EarlyLoad {
  Stored<T, N, Aligned> held;

  INLINE T* address() { return held.elements; }
};
template <class T>
struct LateLoad {
  T* place;

  INLINE T* address() const { return place; }
};

template <int N, int Aligned, class T>
INLINE auto early_load(T* place, auto... meanwhile) {
  if constexpr (sizeof...(meanwhile) == 0) {
    return LateLoad<T>{place};
  } else {
    // As whole words, or the compiler gives each narrow element a register.
    using Word = Choice<sizeof(T) * min(N, Aligned) % 4 == 0, unsigned, Choice<sizeof(T) == 1, char, short>>;
    const auto words = read<Word, N * sizeof(T) / sizeof(Word), min(N, Aligned) * sizeof(T) / sizeof(Word)>(place);
    return EarlyLoad<T, N, Aligned>{__builtin_bit_cast(Stored<T, N, Aligned>, words)};
  }
}

// Calls visit(0, rest), where rest() calls visit(1, ...), and so on.
template <int Count, int Turn = 0>
INLINE void nested(auto visit) {
  if constexpr (Turn < Count) visit(Turn, [&]() INLINED { nested<Count, Turn + 1>(visit); });
}
