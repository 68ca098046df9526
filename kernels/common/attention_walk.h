#pragma once

// What attention's kernels share. A wave owns some positions as the columns of its products, and walks over the
// positions of the other side, its rows, a tile at a time. Scores never leave the registers.

#include "common/call.h"
#include "common/loaders.h"
#include "common/teams.h"

// Element (b, t, h, d) is at b * batch + t * position + h * head + d.
struct Heads {
  long batch, position, head;
  int vector;  // As for Source.

  template <class T>
  INLINE T* at(T* first, long b, long t, long h) const {
    return first + b * batch + t * position + h * head;
  }
};

struct Attention {
  int batch, queries, keys, heads, key_heads, size;
  int nearest, farthest;  // Query i sees key j if i - j lies between these.
  bool negates;           // The scale is negative. The table holds its size.
  Heads q, k, v, d_out;
  Heads dense_q, dense_k;  // Of the results.
  bool has_documents;
};

// The table's entries after the scratch, which is entry Scratch: a document mask's two bounds, if any, and the scale.
template <Attention A, int Scratch>
struct Trailing {
  const Call& call;

  INLINE float scale_size() const { return call.real(Scratch + (A.has_documents ? 3 : 1)); }
  INLINE float scale() const { return A.negates ? -scale_size() : scale_size(); }
  INLINE int first_key(long batch, int query) const {
    if constexpr (A.has_documents) return call.operand<int>(Scratch + 1)[batch * A.queries + query];
    return 0;
  }
  INLINE int last_query(long batch, int key) const {
    if constexpr (A.has_documents) return call.operand<int>(Scratch + 2)[batch * A.keys + key];
    return A.queries - 1;
  }
};

// The log_sum of a query that sees no key.
constexpr float kNoKeys = -1e30f;

struct AttentionTile {
  int waves;
  int columns, rows;  // Of one wave in one step; multiples of 16.
  int slice;          // Rows whose scores are in registers together.
  int held;           // How many column operands stay in registers. Others are read again at every step.
};

constexpr float kLog2E = 1.44269504f;

// Hiding the subtraction keeps this out of the vector unit, whose saturating form AMD's emulator gets wrong.
INLINE int at_least_zero(int x) { return most(uniform(x), 0); }

template <class T, Attention A, AttentionTile Shape, bool OwnsKeys>
struct Walk {
  using M = Unit<T>;
  using Element = typename M::Element;
  static constexpr int kThreads = Shape.waves * kWave, kGroupColumns = Shape.waves * Shape.columns;
  static constexpr int kAllColumns = OwnsKeys ? A.keys : A.queries, kAllRows = OwnsKeys ? A.queries : A.keys;
  static constexpr int kColumnTiles = ceil_div(kAllColumns, kGroupColumns), kHeads = OwnsKeys ? A.key_heads : A.heads;
  // A row is seen if row - column lies between these.
  static constexpr int kLowest = OwnsKeys ? A.nearest : -A.farthest, kHighest = OwnsKeys ? A.farthest : -A.nearest;
  static constexpr int kSize = most(A.size <= 16   ? 16
                                    : A.size <= 32 ? 32
                                    : A.size <= 64 ? 64
                                                   : 128,
                                    16 * kPerWord<Element>);
  static constexpr int kSteps = ceil_div(A.size, M::kDepth), kSizeTiles = ceil_div(A.size, 16),
                       kRowTiles = Shape.slice / 16;
  static constexpr int kLines = M::kColumnLines, kOwn = Shape.columns / 16 * kLines;  // Columns in a lane.
  static constexpr int kGroups = 16 / M::kRows;
  static constexpr bool kRaggedRows = kAllRows % Shape.rows != 0, kRaggedColumns = kAllColumns % kGroupColumns != 0;

  using Operand = U<M::kWords>[M::kRowLines];
  using Scores = F<M::kRows>[kRowTiles][kOwn];
  using Result = F<M::kRows>[kSizeTiles][kOwn];
  // A tile of rows as the first product needs it, and as the second does.
  template <Heads H>
  using Rows =
      Loader<T, Source{H.position, 1, H.vector, kRaggedRows, A.size != kSize}, Shape.rows, kSize, kThreads, true>;
  template <Heads H>
  using Turned = Loader<T, Source{1, H.position, H.vector, A.size != kSize, kRaggedRows}, kSize, Shape.rows, kThreads>;
  using RowTile = Tile<Element, Shape.rows, kSize>;
  using TurnedTile = Tile<Element, kSize, Shape.rows>;

  int batch, head;
  int first_column;      // Of this wave.
  int first_row, steps;  // Of the workgroup.
  int bounds[kOwn];      // Under a document mask: each column's first row, or if it is a key, its last.

  template <class Entries>
  INLINE Walk(unsigned group, const Entries& entries) {
    group = by_die<kColumnTiles * kHeads * A.batch>(group);
    // Under a causal mask the longest walks start first.
    const int tile = OwnsKeys ? group % kColumnTiles : kColumnTiles - 1 - group % kColumnTiles,
              start = tile * kGroupColumns;
    head = group / kColumnTiles % kHeads;
    batch = group / kColumnTiles / kHeads;
    first_column = start + wave_index() * Shape.columns;
    first_row = at_least_zero(start + kLowest) / Shape.rows * Shape.rows;
    int end = least(start + kGroupColumns + kHighest, kAllRows);
    if constexpr (A.has_documents) {
      const auto bound = [&](int of) INLINED {
        return OwnsKeys ? entries.last_query(batch, least(of, kAllColumns - 1))
                        : entries.first_key(batch, least(of, kAllColumns - 1));
      };
      UNROLL
      for (int own = 0; own < kOwn; ++own) bounds[own] = bound(column(own));
      if constexpr (OwnsKeys) end = least(end, uniform(bound(start + kGroupColumns - 1)) + 1);
      if constexpr (!OwnsKeys) first_row = most(first_row, at_least_zero(bound(start)) / Shape.rows * Shape.rows);
    }
    steps = at_least_zero(end - first_row + Shape.rows - 1) / Shape.rows;
  }

  INLINE int column(int own) const { return first_column + M::column_line(lane_index()) + own * 16 / kLines; }
  INLINE bool has_column(int own) const { return !kRaggedColumns || column(own) < kAllColumns; }
  // A lane's scores of one tile are those of the rows from lane_offset() + tile_offset(tile) on, within the slice.
  static INLINE int lane_offset() { return M::group(lane_index()) * kChainRun<M>; }
  static constexpr int tile_offset(int tile) {
    return tile * 16 / kChain<M> * kChain<M> + tile % (kChain<M> / 16) * M::kRows;
  }
  // Calls visit(the slice's first row within the step) for those of a step's slices that the wave sees any of.
  template <class Visit>
  INLINE void for_each_slice(int row, Visit visit) const {
    UNROLL
    for (int slice = 0; slice < Shape.rows; slice += Shape.slice) {
      const int distance = row + slice - first_column;
      if (distance + Shape.slice - 1 >= kLowest && distance - (Shape.columns - 1) <= kHighest) visit(slice);
    }
  }

  // Replaces the scores that the mask hides. Most steps have none.
  INLINE void hide(Scores& scores, int row, float hidden) const {
    const bool is_whole = !kRaggedRows || row + Shape.slice <= kAllRows;
    if (!A.has_documents && is_whole && row - (first_column + Shape.columns - 1) >= kLowest &&
        row + Shape.slice - 1 - first_column <= kHighest)
      return;
    // Counted from the lane's first row, its others are constants and take no registers.
    const int origin = row + lane_offset();
    for_each_score([&](int tile, int own, int r) INLINED {
      int first = column(own) + kLowest - origin, last = least(column(own) + kHighest, kAllRows - 1) - origin;
      if constexpr (A.has_documents && OwnsKeys) last = least(last, bounds[own] - origin);
      if constexpr (A.has_documents && !OwnsKeys) first = most(first, bounds[own] - origin);
      scores[tile][own][r] =
          tile_offset(tile) + r >= first && tile_offset(tile) + r <= last ? scores[tile][own][r] : hidden;
    });
  }

  // One at a time: in vector arithmetic, a scalar operand would be spread over as many registers for the whole loop.
  template <class Visit>
  static INLINE void for_each_score(Visit visit) {
    UNROLL
    for (int i = 0; i < kRowTiles * kOwn * M::kRows; ++i) visit(i / M::kRows / kOwn, i / M::kRows % kOwn, i % M::kRows);
  }

  // Reads operands from shared memory a few ahead of their use. Left alone, the compiler reads so many that it spills.
  template <int Count, class Read, class Use>
  static INLINE void read_ahead(Read read_one, Use use) {
    constexpr int kAhead = most<int>(64 / sizeof(Operand), 1);
    Operand ring[kAhead + 1];
    UNROLL
    for (int i = -kAhead; i < Count; ++i) {
      if (i + kAhead < Count) read_one(i + kAhead, ring[(i + kAhead) % (kAhead + 1)]);
      keep_order();
      if (i >= 0) use(i, ring[i % (kAhead + 1)]);
      keep_order();
    }
  }

  template <Heads H, bool Held>
  struct Columns {
    static constexpr int kRun = M::kWords * kPerWord<Element>;
    T* lines[kOwn];
    U<M::kWords> held[Held ? kSteps : 1][kOwn];

    // A column beyond the end repeats the last one, and its results are dropped.
    INLINE Columns(const Walk& walk, T* first) {
      UNROLL
      for (int own = 0; own < kOwn; ++own) {
        lines[own] = H.at(first, walk.batch, least(walk.column(own), kAllColumns - 1), walk.head);
        UNROLL
        for (int step = 0; Held && step < kSteps; ++step) held[step][own] = fetch(step, own);
      }
    }
    INLINE U<M::kWords> fetch(int step, int own) const {
      const int d = step * M::kDepth + M::first_word(lane_index()) * kPerWord<Element>;
      return read_run<Element, kRun, H.vector, 1>(lines[own] + d, A.size % M::kDepth == 0 ? kRun : A.size - d);
    }

    // scores += the tile's rows times these columns.
    INLINE void multiply(RowTile& tile, int slice, Scores& scores) const {
      const unsigned own_place = tile.place(M::row_line(lane_index()), M::first_word(lane_index()));
      // Plain multiply-adds take too many steps to write out.
      constexpr int kAtOnce = Held || kSteps <= 8 ? kSteps : 2 - kSteps % 2;
      _Pragma("nounroll") for (int round = 0; round < kSteps / kAtOnce; ++round) {
        U<M::kWords> columns[kAtOnce][kOwn];
        read_ahead<kAtOnce * kRowTiles>(
            [&](int i, Operand& rows) INLINED {
              const int step = round * kAtOnce + i / kRowTiles;
              UNROLL
              for (int own = 0; own < kOwn && i % kRowTiles == 0; ++own)
                columns[i / kRowTiles][own] = Held ? held[step][own] : fetch(step, own);
              tile.template read_operand<M>(own_place, slice + i % kRowTiles * 16, step, rows);
            },
            [&](int i, const Operand& rows) INLINED {
              UNROLL
              for (int own = 0; own < kOwn; own += kLines)
                M::multiply(rows, columns[i / kRowTiles] + own, scores[i % kRowTiles] + own);
            });
      }
    }
  };

  // result += the turned tile times the weights.
  static INLINE void add_weighted(TurnedTile& tile, int slice, const Scores& weights, Result& result) {
    const unsigned own_place = tile.place(M::row_line(lane_index()), M::first_word(lane_index()));
    U<M::kWords> columns[kOwn];
    const auto chain = [&](int step) INLINED {
      const int first_tile = step * M::kDepth / kChain<M> * (kChain<M> / 16);
      UNROLL
      for (int own = 0; own < kOwn; ++own) {
        const auto run =
            each<kChainRun<M>>([&](int e) -> float { return weights[first_tile + e / M::kRows][own][e % M::kRows]; });
        columns[own] = M::chain(run, step % (kChain<M> / M::kDepth));
      }
    };
    read_ahead<Shape.slice / M::kDepth * kSizeTiles>(
        [&](int i, Operand& rows) INLINED {
          tile.template read_operand<M>(own_place, i % kSizeTiles * 16, slice / M::kDepth + i / kSizeTiles, rows);
        },
        [&](int i, const Operand& rows) INLINED {
          if (i % kSizeTiles == 0) chain(i / kSizeTiles);
          UNROLL
          for (int own = 0; own < kOwn; own += kLines) M::multiply(rows, columns + own, result[i % kSizeTiles] + own);
        });
  }

  // Across the lanes that share a column.
  template <template <class, int> class Total>
  static INLINE float over_column(float x) {
    Total<float, 1> total{x};
    share_in_wave<kGroups, M::kGroupStride>(total);
    return total.value[0];
  }

  INLINE void store_column(T* first, const Result& result, int own, float factor) const {
    constexpr Heads kLayout = OwnsKeys ? A.dense_k : A.dense_q;
    constexpr int kRun = least(M::kRowRun, kLayout.vector);
    if (!has_column(own)) return;
    T* line = kLayout.at(first, batch, column(own), head);
    UNROLL
    for (int e = 0; e < kSizeTiles * M::kRows; e += kRun) {
      const int t = e / M::kRows, r = e % M::kRows, d = 16 * t + M::row(M::group(lane_index()), r);
      if (A.size % 16 == 0 || d < A.size) store<kRun>(line + d, rounded<T>(part<kRun>(result[t][own], r) * factor));
    }
  }
};

// Each step's tiles are fetched while the step before is computed.
template <class Fetch, class Deliver, class Compute>
INLINE void run_steps(int steps, Fetch fetch, Deliver deliver, Compute compute) {
  if (steps == 0) return;
  fetch(0);
  _Pragma("nounroll") for (int step = 0; step < steps; ++step) {
    deliver();
    barrier();
    fetch(least(step + 1, steps - 1));
    keep_order();
    compute(step);
    barrier();
  }
}
