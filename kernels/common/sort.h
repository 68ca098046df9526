#pragma once

// A row is sorted in chunks that fit shared memory. If it has several, a key's place is the sum over the chunks of the
// keys below it, and only the first `count` of each chunk can be among the row's. Entries: keys, positions, scratch.

#include "common/call.h"

// A value, and then its position, so that sorting keeps equal values in order.
using Key = unsigned long;

// A bitonic network, on shared memory.
template <int Count, int Threads>
INLINE void sort_keys(Key* keys) {
  barrier();
  _Pragma("nounroll") for (unsigned length = 2; length <= Count; length *= 2) {
    _Pragma("nounroll") for (unsigned distance = length / 2; distance > 0; distance /= 2) {
      for (unsigned pair = thread_index(); pair < Count / 2; pair += Threads) {
        const unsigned low = 2 * pair - (pair & (distance - 1));
        const Key a = keys[low], b = keys[low + distance];
        if ((a > b) != ((low & length) == 0)) continue;
        keys[low] = b;
        keys[low + distance] = a;
      }
      barrier();
    }
  }
}

template <int Count>
INLINE int keys_below(const Key* keys, Key limit) {
  int count = 0;
  UNROLL
  for (int half = Count / 2; half > 0; half /= 2) count += keys[count + half - 1] < limit ? half : 0;
  return count + (keys[count] < limit ? 1 : 0);
}

struct Sort {
  long rows, length, count;
  int chunk;  // A power of two.
  int threads;
  bool is_float, descends;

  constexpr long chunks() const { return ceil_div(length, chunk); }
};

// All NaNs are one, and so are both zeros.
template <Sort S>
INLINE Key key_at(const Call& call, long row, long position) {
  constexpr unsigned kSign = 1u << 31;
  const unsigned word = call.operand<unsigned>(0)[row * S.length + position], size = word & ~kSign;
  const unsigned code = !S.is_float          ? word ^ kSign
                        : size > 0x7f800000u ? ~0u
                        : word > kSign       ? kSign - size
                                             : kSign + size;
  return Key{S.descends ? ~code : code} << 32 | position;
}

template <Sort S>
INLINE void sort_chunks(const Call& call) {
  using Keys = Key[S.chunk];
  SHARED(Keys, keys);
  const long row = call.group / S.chunks(), first = call.group % S.chunks() * S.chunk;
  for (int i = thread_index(); i < S.chunk; i += S.threads)
    keys[i] = first + i < S.length ? key_at<S>(call, row, first + i) : ~Key{0};
  sort_keys<S.chunk, S.threads>(keys);
  for (int i = thread_index(); i < S.chunk; i += S.threads) {
    if (S.chunks() > 1) call.operand<Key>(2)[long{call.group} * S.chunk + i] = keys[i];
    if (S.chunks() == 1 && i < S.count) call.operand<int>(1)[row * S.count + i] = static_cast<int>(keys[i]);
  }
}

template <Sort S>
INLINE void place_sorted(const Call& call) {
  constexpr long kFirst = min<long>(S.count, S.chunk);
  const long number = long{call.group} * S.threads + thread_index(), row = number / kFirst / S.chunks();
  if (row >= S.rows) return;
  const Key* keys = call.operand<Key>(2);
  const Key own = keys[number / kFirst * S.chunk + number % kFirst];
  long place = 0;
  for (long chunk = 0; chunk < S.chunks() && place < S.count; ++chunk)
    place += keys_below<S.chunk>(keys + (row * S.chunks() + chunk) * S.chunk, own);
  if (place < S.count) call.operand<int>(1)[row * S.count + place] = static_cast<int>(own);
}

template <Sort S>
INLINE void plain_argsort(const Call& call) {
  const long number = long{call.group} * S.threads + thread_index(), row = number / S.length;
  if (row >= S.rows) return;
  const Key own = key_at<S>(call, row, number % S.length);
  long place = 0;
  _Pragma("unroll 4") for (long i = 0; i < S.length; ++i) place += key_at<S>(call, row, i) < own ? 1 : 0;
  if (place < S.count) call.operand<int>(1)[row * S.count + place] = static_cast<int>(own);
}
