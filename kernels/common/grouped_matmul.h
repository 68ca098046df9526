#pragma once

// Products whose row counts are data. Entries of the table: A, B, the groups' ends, C.
//
// The grid is fixed before the counts are known. Cut into tiles, a group of r rows has at most r / m + 1 of them, so
// rows / m + groups rows of tiles are always enough. Each workgroup walks the ends to find its own, and those past the
// last leave at once. A weight's gradient has a fixed tile for each group instead, and only its depth varies. No sum is
// shared between workgroups, so results repeat bit for bit.

#include "common/matmul.h"

// P.batch counts the groups. P.m, or with `sums_rows` P.k, only says that tiles are ragged there.
struct Grouping {
  bool sums_rows;
  unsigned run;  // So many neighbouring workgroups stay on one die.
};

// The first workgroups are those with work, so the dies take turns in short runs.
template <Grouping G>
constexpr unsigned in_runs_by_die(unsigned number) {
  constexpr unsigned kRound = G.run * kDies;
  return number / kRound * kRound + by_die<kRound>(number % kRound);
}

template <class Out, Product P>
INLINE void finish_grouped(const Call& call, long row, int column, F<P.vector> sum) {
  Out* c = call.operand<Out>(3) + row * P.n + column;
  if constexpr (P.accumulate) sum += load<P.vector, P.vector>(c);
  store<P.vector>(c, rounded<Out>(sum));
}

template <class A, class B, class Out, Product P, ProductTile Shape, Grouping G, class Loop>
INLINE void multiply_group(const Call& call, auto& memory) {
  constexpr unsigned kTilesM = ceil_div(P.m, Shape.m), kTilesN = ceil_div(P.n, Shape.n);
  const int* __restrict ends = call.operand<int>(2);
  const int n = call.group % kTilesN * Shape.n;
  int tile = call.group / kTilesN, group = 0, start = 0;
  if constexpr (G.sums_rows) {
    group = tile / kTilesM;
    tile %= kTilesM;
    if (group >= P.batch) return;
    start = group > 0 ? uniform(ends[group - 1]) : 0;
  } else {
    if (tile >= ends[P.batch - 1] / Shape.m + P.batch) return;
    _Pragma("nounroll") for (; group < P.batch; ++group) {
      const int end = uniform(ends[group]), tiles = static_cast<unsigned>(end - start + Shape.m - 1) / Shape.m;
      if (tile < tiles) break;
      tile -= tiles;
      start = end;
    }
    if (group == P.batch) return;
  }
  const int own = uniform(ends[group]) - start, m = tile * Shape.m;
  const int rows = min<int>((G.sums_rows ? P.m : own) - m, Shape.m), columns = min<int>(P.n - n, Shape.n);
  const int depth = G.sums_rows ? own : P.k;
  if (depth == 0 && P.accumulate) return;
  const unsigned stagger = static_cast<unsigned>(tile) % Shape.staggers * Shape.k;

  // With no depth, every load is masked and the sums are zeros.
  Loop loop;
  loop.sum(memory,
           {.a = call.operand<A>(0) + long{m} * P.a.line + long{start} * (G.sums_rows ? P.a.depth : P.a.line),
            .b = call.operand<B>(1) + long{n} * P.b.line + (G.sums_rows ? start * P.b.depth : group * P.b_batch),
            .rows = rows,
            .columns = columns,
            .depth = depth,
            .first_k = static_cast<int>(stagger) < depth ? stagger : 0});
  const long first_row = (G.sums_rows ? group * P.m : start) + m;
  loop.hand_out(memory.slabs, [&](int i, int j, F<P.vector> sum) INLINED {
    if ((!P.a.ragged_lines || i < rows) && (!P.b.ragged_lines || j < columns))
      finish_grouped<Out, P>(call, first_row + i, n + j, sum);
  });
}

template <class A, class B, class Out, Product P, ProductTile Shape, Grouping G>
INLINE void grouped_matmul(const Call& call) {
  using Loop = typename MainLoopFor<A, B, P, Shape>::Type;
  using Memory = typename Loop::Memory;
  if constexpr (Shape.shared_bytes > 0) {
    LARGE_SHARED(Memory, memory, Shape.shared_bytes);
    multiply_group<A, B, Out, P, Shape, G, Loop>(call, memory);
  } else {
    SHARED(Memory, memory);
    multiply_group<A, B, Out, P, Shape, G, Loop>(call, memory);
  }
}

// The definition, against which the others are checked.
template <class A, class B, class Out, Product P, Grouping G, int Threads>
INLINE void plain_grouped_matmul(const Call& call) {
  const long element = (long{call.group} * Threads + thread_index()) * P.vector, row = element / P.n;
  const int column = element % P.n;
  const int* ends = call.operand<int>(2);
  if (row >= (G.sums_rows ? P.batch * P.m : ends[P.batch - 1])) return;
  long group = G.sums_rows ? row / P.m : 0;
  while (!G.sums_rows && ends[group] <= row) ++group;
  A* a = call.operand<A>(0) + (G.sums_rows ? row % P.m : row) * P.a.line;
  B* b = call.operand<B>(1) + group * P.b_batch + column * P.b.line;
  const long first = G.sums_rows && group > 0 ? ends[group - 1] : 0, end = G.sums_rows ? ends[group] : P.k;
  finish_grouped<Out, P>(call, row, column, plain_sums<P>(a, b, first, end));
}
