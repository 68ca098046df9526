#pragma once

// For preparing memory, and for checking and timing kernels where they run. A workgroup takes kCheckElements of a
// buffer.

#include "common/attention_operands.h"
#include "common/call.h"
#include "common/teams.h"
#include "common/unit.h"

constexpr int kCheckThreads = 64, kCheckElements = 4096;

// Made-up floats lie between -1 and 1. Integers are ids.
//   exact   multiples of 1/8, so that a long dot product is the same in any order, and methods can be compared closely
//   nudged  those times 1 + 2^-13, which f32 can tell from them and TF32 cannot
//   rough   with every bit in use: sums then depend on their order, and the chip draws the power of real work
enum class Filling : unsigned char { exact, nudged, rough };

template <class T>
INLINE auto trial_value(long index, int seed, int ids, Filling filling = Filling::exact) {
  const U<1> random = bits<unsigned>(hash(I<1>(seed + static_cast<int>(index >> 32)), I<1>(static_cast<int>(index))));
  if constexpr (kIsSame<T, Bool>) {
    return -bits<int>(random % 2);
  } else if constexpr (kIsSame<T, int> || kIsSame<T, long>) {
    return convert<T>(random % static_cast<unsigned>(ids));
  } else {
    if (filling == Filling::rough) return convert<float>(random >> 8) * 0x1p-23f - 1;
    return (convert<float>(random % 17) - 8) / 8 * (filling == Filling::nudged ? 1 + 0x1p-13f : 1);
  }
}

template <class Visit>
INLINE void for_own_elements(const Call& call, long count, Visit visit) {
  const long first = long{call.group} * kCheckElements, end = min(first + kCheckElements, count);
  for (long i = first + thread_index(); i < end; i += kCheckThreads) visit(i);
}

// Sets the arena's first bytes, 16 for each element. Entries: bytes, value.
INLINE void set_bytes(const Call& call) {
  const long bytes = call.entries[0];
  const auto value = static_cast<unsigned char>(call.constant(1));
  const bool is_aligned = reinterpret_cast<unsigned long>(call.arena) % 16 == 0;
  for_own_elements(call, ceil_div(bytes, 16), [&](long i) {
    if (is_aligned && 16 * i + 16 <= bytes) return write<4>(call.arena + 16 * i, U<4>(value * 0x01010101u));
    for (long byte = 16 * i; byte < min(16 * i + 16, bytes); ++byte) call.arena[byte] = static_cast<char>(value);
  });
}

// Entries: buffer, elements, seed, ids, filling.
template <class T>
INLINE void fill(const Call& call) {
  for_own_elements(call, call.entries[1], [&](long i) {
    store(call.operand<T>(0) + i,
          trial_value<T>(i, call.constant(2), call.constant(3), static_cast<Filling>(call.constant(4))));
  });
}

// Entries: actual, elements, seed, ids, expected, findings, tolerance, whether only a sample of `expected` was written.
// A workgroup's findings are its count of wrong elements, and a checksum of `actual`.
template <class T>
INLINE void compare(const Call& call) {
  const auto element = [&](int entry, long i) { return load<1>(call.operand<T>(entry) + i)[0]; };
  const auto value = [&](int entry, long i) { return static_cast<float>(element(entry, i)); };
  const auto is_known = [&](long i) {
    return call.constant(7) == 0 ||
           value(4, i) != static_cast<float>(trial_value<T>(i, call.constant(2), call.constant(3))[0]);
  };
  Sum<float, 1> sizes, count;
  for_own_elements(call, call.entries[1], [&](long i) {
    const float size = __builtin_fabsf(value(4, i));
    // One kNoKeys among the sizes would let every other element pass.
    if (!is_known(i) || !(size < -kNoKeys)) return;
    sizes.add(size);
    count.add(1);
  });
  share_in_team<kCheckThreads>(sizes);
  share_in_team<kCheckThreads>(count);
  const float typical = sizes.value[0] / max(count.value[0], 1.0f);
  Sum<int, 1> wrong, checksum;
  for_own_elements(call, call.entries[1], [&](long i) {
    const float actual = value(0, i), expected = value(4, i);
    checksum.add(hash(I<1>(static_cast<int>(i)), bits<int>(F<1>(actual))));
    // Strictly less, so that nothing is close to an infinity, or close at all without a tolerance.
    const bool is_close = __builtin_fabsf(actual - expected) < call.real(6) * (typical + __builtin_fabsf(expected));
    const bool is_same = element(0, i) == element(4, i) || (actual != actual && expected != expected);
    wrong.add(!is_known(i) || is_close || is_same ? 0 : 1);
  });
  share_in_team<kCheckThreads>(wrong);
  share_in_team<kCheckThreads>(checksum);
  if (thread_index() == 0) store(call.operand<int>(5) + 2 * long{call.group}, I<2>{wrong.value[0], checksum.value[0]});
}

// Keeps the matrix unit busy. Entries: result, rounds. A wave's round is kSpinTiles products of 16 by 16 by 32.
constexpr int kSpinTiles = 8;
template <class T>
INLINE void spin(const Call& call) {
  using M = Unit<T>;
  // A pattern that reads as small numbers in every type.
  U<M::kWords> rows[M::kRowLines], columns[M::kColumnLines];
  for (int i = 0; i < M::kRowLines; ++i) rows[i] = 0x1c001c00u + M::row_line(lane_index()) + i;
  for (int i = 0; i < M::kColumnLines; ++i) columns[i] = 0x1c001c00u + M::column_line(lane_index()) + i;
  F<M::kRows> sums[kSpinTiles][M::kColumnLines];
  UNROLL
  for (int i = 0; i < kSpinTiles * M::kColumnLines; ++i) sums[i / M::kColumnLines][i % M::kColumnLines] = i;
  _Pragma("nounroll") for (int round = 0; round < call.constant(1); ++round) {
    UNROLL
    for (int i = 0; i < kSpinTiles * 32 / M::kDepth; ++i) M::multiply(rows, columns, sums[i % kSpinTiles]);
  }
  Sum<float, M::kRows> all;
  UNROLL
  for (int i = 0; i < kSpinTiles * M::kColumnLines; ++i) all.add(sums[i / M::kColumnLines][i % M::kColumnLines]);
  Sum<float, 1> total;
  all.add_to(total);
  // Never true, but the compiler cannot know that.
  if (total.value[0] < 0) store(call.operand<float>(0), total.value);
}
