#pragma once

// The operation of scatter_add.h for many ids and many table rows. After sort_ids, the chunks are merged into one
// sorted list, in which equal ids form runs. The list is cut into tiles, so that no thread walks far in a long run.
// The scratch has two halves for keys, between which the merges alternate, and then a row for each tile.

#include "common/scatter_add.h"

// Merges each pair of sorted lists of `Length` keys. A key's place is its own rank plus its rank in the other list.
template <long Keys, long Length, int Half, int Threads, int Scratch>
INLINE void merge_keys(const Call& call) {
  const Key* keys = call.operand<Key>(Scratch) + Half * Keys;
  const long position = long{call.group} * Threads + thread_index(), other = (position / Length ^ 1) * Length;
  // Only the padding has equal keys. It lies within the last chunk, so no key equals one of the other list.
  const Key key = keys[position];
  long below = 0;
  _Pragma("nounroll") for (long step = Length; step > 0; step /= 2) {
    const long last = below + step - 1;
    if (last < Length && other + last < Keys && keys[other + last] < key) below += step;
  }
  call.operand<Key>(Scratch)[(1 - Half) * Keys + position / (2 * Length) * (2 * Length) + position % Length + below] =
      key;
}

// A thread's columns of the merged list.
template <Scatter S, int Tile, int Half>
struct Runs {
  static constexpr long kKeys = S.chunks() * S.chunk, kAccesses = S.width / S.vector;

  const Call& call;
  long item = (long{call.group} * S.threads + thread_index()) / kAccesses;
  long column = (long{call.group} * S.threads + thread_index()) % kAccesses * S.vector;

  INLINE Key key(long position) const { return call.operand<Key>(S.scratch)[Half * kKeys + position]; }
  INLINE unsigned id(long position) const { return key(position) >> 32; }
  INLINE bool continues(long position) const {
    return position > 0 && position < S.count && id(position) == id(position - 1);
  }
  INLINE float* tile_sum(long tile) const {
    return call.operand<float>(S.scratch) + 4 * kKeys + tile * S.width + column;
  }

  // As far as the run or the tile goes.
  INLINE F<S.vector> sum_from(long position) const {
    F<S.vector> sum = S.empty_sum();
    do {
      const long row = static_cast<unsigned>(key(position));
      sum = combined<S>(sum, load_row<S>(call, row, column));
      ++position;
    } while (position % Tile != 0 && continues(position));
    return sum;
  }
};

// For each tile that begins within a run, its share of that run.
template <Scatter S, int Tile, int Half>
INLINE void sum_continued_runs(const Call& call) {
  const Runs<S, Tile, Half> runs{call};
  if (runs.continues(runs.item * Tile)) store<S.vector>(runs.tile_sum(runs.item), runs.sum_from(runs.item * Tile));
}

// The first position of each run does its work.
template <Scatter S, int Tile, int Half>
INLINE void add_runs(const Call& call) {
  const Runs<S, Tile, Half> runs{call};
  if (runs.item >= S.count || runs.continues(runs.item)) return;
  const unsigned id = runs.id(runs.item);
  if (id >= S.table_rows) return;
  F<S.vector> sum = runs.sum_from(runs.item);
  for (long tile = runs.item / Tile + 1; tile * Tile < S.count && runs.id(tile * Tile) == id; ++tile)
    sum = combined<S>(sum, load<S.vector, S.vector>(runs.tile_sum(tile)));
  float* target = call.operand<float>(2) + id * S.width + runs.column;
  store<S.vector>(target, combined<S>(load<S.vector, S.vector>(target), sum));
}
