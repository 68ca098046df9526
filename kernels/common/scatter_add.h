#pragma once

// table[ids[i]] += rows[i], with no atomics: ids are sorted in chunks, and then one workgroup sums all that a part of
// a table row receives. Entries of the table: ids, rows, table, scratch.

#include "common/maths.h"
#include "common/sort.h"

struct Scatter {
  long count, width, table_rows;
  int vector;   // Columns in one access.
  int chunk;    // Ids that are sorted together; a power of two.
  int threads;  // Of a workgroup.
  int team;     // Threads that cover a workgroup's columns. Teams share out the chunks.
  int scratch;  // Its entry.
  bool is_max;  // The maximum takes the place of the sum.
  bool has_bf16_rows;

  constexpr long chunks() const { return ceil_div(count, chunk); }
  constexpr float empty_sum() const { return is_max ? -kInfinity : 0; }
};

template <Scatter S, int N>
INLINE F<N> combined(F<N> a, F<N> b) {
  return S.is_max ? maximum(a, b) : a + b;
}

template <Scatter S, int N = S.vector>
INLINE F<N> load_row(const Call& call, long row, long column) {
  if constexpr (S.has_bf16_rows) return load<N, N>(call.operand<Bf16>(1) + row * S.width + column);
  return load<N, N>(call.operand<float>(1) + row * S.width + column);
}

template <Scatter S>
INLINE void sort_ids(const Call& call) {
  using Keys = Key[S.chunk];
  SHARED(Keys, keys);
  const long first = long{call.group} * S.chunk;
  for (int i = thread_index(); i < S.chunk; i += S.threads)
    keys[i] = first + i < S.count ? (Key{call.operand<unsigned>(0)[first + i]} << 32) | (first + i) : ~Key{0};
  sort_keys<S.chunk, S.threads>(keys);
  for (int i = thread_index(); i < S.chunk; i += S.threads) call.operand<Key>(S.scratch)[first + i] = keys[i];
}

// Workgroups go by table row, or by id where ids are fewer; the first of equal ids then does the work.
template <Scatter S>
INLINE void add_sorted_rows(const Call& call) {
  constexpr bool kByRow = S.table_rows <= S.count;
  constexpr int kTeams = S.threads / S.team;
  constexpr unsigned kSlices = ceil_div(S.width, S.team * S.vector);
  struct Memory {
    F<S.vector> sums[S.threads];
    int begins[S.threads], ends[S.threads];
  };
  SHARED(Memory, memory);
  const unsigned owner = call.group / kSlices, id = kByRow ? owner : call.operand<unsigned>(0)[owner];
  if (id >= S.table_rows) return;
  const int team = thread_index() / S.team;
  const long column = (call.group % kSlices * S.team + thread_index() % S.team) * S.vector;
  const auto keys_of = [&](long chunk) { return call.operand<Key>(S.scratch) + chunk * S.chunk; };
  F<S.vector> sum = S.empty_sum();
  for (long first = 0; first < S.chunks(); first += S.threads) {
    const int chunks = min<long>(S.chunks() - first, S.threads);
    if (static_cast<int>(thread_index()) < chunks) {
      memory.begins[thread_index()] = keys_below<S.chunk>(keys_of(first + thread_index()), Key{id} << 32);
      memory.ends[thread_index()] = keys_below<S.chunk>(keys_of(first + thread_index()), Key{id + 1} << 32);
    }
    barrier();
    for (int c = 0; !kByRow && c < chunks && (first + c) * S.chunk <= owner; ++c) {
      if (memory.begins[c] < memory.ends[c] && static_cast<unsigned>(keys_of(first + c)[memory.begins[c]]) < owner)
        return;
    }
    for (int c = team; c < chunks && column < S.width; c += kTeams) {
      _Pragma("unroll 4") for (int i = memory.begins[c]; i < memory.ends[c]; ++i) {
        const long row = static_cast<unsigned>(keys_of(first + c)[i]);
        sum = combined<S>(sum, load_row<S>(call, row, column));
      }
    }
    barrier();
  }
  memory.sums[thread_index()] = sum;
  barrier();
  if (team != 0 || column >= S.width) return;
  for (int other = 1; other < min<long>(kTeams, S.chunks()); ++other)
    sum = combined<S>(sum, memory.sums[other * S.team + thread_index()]);
  float* target = call.operand<float>(2) + id * S.width + column;
  store<S.vector>(target, combined<S>(load<S.vector, S.vector>(target), sum));
}

// The definition, against which the other is checked.
template <Scatter S>
INLINE void plain_scatter_add(const Call& call) {
  const long element = long{call.group} * S.threads + thread_index();
  if (element >= S.table_rows * S.width) return;
  F<1> sum = call.operand<float>(2)[element];
  for (long i = 0; i < S.count; ++i) {
    if (call.operand<int>(0)[i] != element / S.width) continue;
    sum = combined<S>(sum, load_row<S, 1>(call, i, element % S.width));
  }
  call.operand<float>(2)[element] = sum[0];
}

// The position of the first id that equals each, after sort_ids. Entries of the table: ids, positions, scratch.
template <Scatter S>
INLINE void find_first_sorted(const Call& call) {
  const long position = long{call.group} * S.threads + thread_index();
  if (position >= S.count) return;
  const Key id = call.operand<unsigned>(0)[position];
  // Its own chunk has one, if no earlier chunk does.
  for (const Key* keys = call.operand<Key>(S.scratch);; keys += S.chunk) {
    const Key found = keys[min(keys_below<S.chunk>(keys, id << 32), S.chunk - 1)];
    if (found >> 32 != id && keys < call.operand<Key>(S.scratch) + position / S.chunk * S.chunk) continue;
    call.operand<int>(1)[position] = static_cast<int>(found);
    return;
  }
}

template <Scatter S>
INLINE void plain_first_occurrence(const Call& call) {
  const long position = long{call.group} * S.threads + thread_index();
  if (position >= S.count) return;
  int first = 0;
  while (call.operand<int>(0)[first] != call.operand<int>(0)[position]) ++first;
  call.operand<int>(1)[position] = first;
}
