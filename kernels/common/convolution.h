#pragma once

// A convolution as a product on the matrix unit, one of whose operands is gathered on its way to shared memory.
// Entries of the table: the role's two operands, the result, scratch. Pixels are counted in 32 bits, elements in 64.

#include "common/matmul.h"

// As engine/compiler/correlations.h has them.
struct CorrelationAxis {
  int count, taps;
  int source_extent, first_source, source_step;
  int result_extent, first_result, result_step;
  int kernel_extent, first_tap, tap_step;
};

struct Correlation {
  int batch, groups, reads, writes;
  long weight_group, weight_read, weight_write;
  CorrelationAxis down, across;

  constexpr unsigned pixels() const { return batch * down.count * across.count; }
  constexpr unsigned taps() const { return down.taps * across.taps; }
  constexpr long weights() const { return long{groups} * writes * taps() * reads; }
};

// One of a correlation's results.
template <Correlation S>
struct Pixel {
  int image, row, column;

  static constexpr Pixel numbered(unsigned number) {
    const unsigned line = number / S.across.count;
    return {static_cast<int>(line / S.down.count), static_cast<int>(line % S.down.count),
            static_cast<int>(number % S.across.count)};
  }
  constexpr void advance() {
    const bool ends_row = column == S.across.count - 1, ends_image = ends_row && row == S.down.count - 1;
    column = ends_row ? 0 : column + 1;
    row = ends_image ? 0 : row + ends_row;
    image += ends_image;
  }
  // Of its window's first tap.
  constexpr int source_row() const { return S.down.first_source + row * S.down.source_step; }
  constexpr int source_column() const { return S.across.first_source + column * S.across.source_step; }
  constexpr long result_offset() const {
    const unsigned line = image * S.down.result_extent + S.down.first_result + row * S.down.result_step;
    return long{line * S.across.result_extent + S.across.first_result + column * S.across.result_step} *
           (S.groups * S.writes);
  }
};

template <CorrelationAxis Axis>
constexpr bool is_in_source(int position) {
  return static_cast<unsigned>(position) < Axis.source_extent;
}

template <Correlation S>
constexpr long source_offset(int image, int row, int column) {
  return long{(static_cast<unsigned>(image) * S.down.source_extent + row) * S.across.source_extent + column} *
         (S.groups * S.reads);
}

// Calls visit(number) for this thread's number, if that is below Count.
template <long Count, int Threads, class Visit>
INLINE void for_own_number(const Call& call, Visit visit) {
  const unsigned long number = static_cast<unsigned long>(call.group) * Threads + thread_index();
  if (number >= Count) return;
  if constexpr (Count < (1L << 32)) {
    visit(static_cast<unsigned>(number));
  } else {
    visit(number);
  }
}

// Where the weight has element `number` of [groups, writes, taps, reads].
template <Correlation S, class Number>
constexpr long weight_offset(Number number) {
  const Number line = number / S.reads / S.taps();
  const int tap = number / S.reads % S.taps();
  return line / S.writes * S.weight_group + line % S.writes * S.weight_write + number % S.reads * S.weight_read +
         (S.down.first_tap + tap / S.across.taps * S.down.tap_step) * S.across.kernel_extent + S.across.first_tap +
         tap % S.across.taps * S.across.tap_step;
}

// Copies a correlation's weights to the scratch, in the order in which it reads them.
template <class T, Correlation S, int Threads>
INLINE void arrange_weights(const Call& call) {
  for_own_number<S.weights(), Threads>(
      call, [&](auto number) INLINED { call.operand<T>(3)[number] = call.operand<T>(1)[weight_offset<S>(number)]; });
}

// The scratch holds the parts of a weight gradient, each arranged as above.
template <Correlation S, int Splits, bool Accumulate, int Threads>
INLINE void add_weight_parts(const Call& call) {
  for_own_number<S.weights(), Threads>(call, [&](auto number) INLINED {
    float sum = 0;
    _Pragma("unroll 8") for (int split = 0; split < Splits; ++split) {
      sum += call.operand<float>(3)[split * S.weights() + number];
    }
    float& result = call.operand<float>(2)[weight_offset<S>(number)];
    result = Accumulate ? result + sum : sum;
  });
}

// For a correlation with no taps.
template <class Out, Correlation S, int Vector, int Threads>
INLINE void clear_results(const Call& call) {
  constexpr unsigned kVectors = S.groups * S.writes / Vector;
  for_own_number<long{S.pixels()} * kVectors, Threads>(call, [&](auto number) INLINED {
    const long offset = Pixel<S>::numbered(number / kVectors).result_offset() + number % kVectors * Vector;
    store<Vector>(call.operand<Out>(2) + offset, F<Vector>(0));
  });
}

// A run of a pixel's window, from element `first` of [taps, reads] on. `shared` is a part of `first` that the wave
// shares, and that leaves less than Span to the rest.
template <class Windows, Correlation S, int Vector, int Span, class T>
INLINE auto read_window(T* source, Pixel<S> pixel, bool exists, unsigned shared, unsigned first) {
  constexpr unsigned kDepth = S.taps() * S.reads;
  return read_pieces<typename Windows::Element, Windows::kRun, Vector>([&](int piece) INLINED {
    // Mostly a tile lies within one tap, and the wave then divides once for all its lanes.
    const unsigned element = first + piece, tap = (S.reads % Span == 0 ? shared : element) / S.reads;
    const int row = pixel.source_row() + tap / S.across.taps, column = pixel.source_column() + tap % S.across.taps;
    return Piece<T>{source + source_offset<S>(pixel.image, row, column) + (element - tap * S.reads),
                    exists && (kDepth % Span == 0 || element < kDepth) && is_in_source<S.down>(row) &&
                        is_in_source<S.across>(column)};
  });
}

// For each group, result[pixels, writes] = windows[pixels, taps * reads] times the arranged weights.
template <class T, class Out, Correlation S, Product P, ProductTile Shape>
INLINE void convolve(const Call& call) {
  using Loop = DoubleBuffer<T, T, P, Shape>;
  using Order = TileOrder<P, Shape>;
  using Windows = typename Loop::LoaderA;
  SHARED(typename Loop::Memory, memory);
  constexpr int kThreads = Loop::kThreads;
  const int group = call.group / Order::kTiles;
  const unsigned m = Order::row(call.group % Order::kTiles), n = Order::column(call.group % Order::kTiles);
  const int columns = min<int>(P.n - n, Shape.n);
  T* source = call.operand<T>(0) + group * S.reads;
  T* weights = call.operand<T>(3) + group * P.b_batch + n * P.b.line;

  Loop loop;
  loop.sum_fetched(memory, P.k, [&](Windows& windows, auto& next_weights, int k) INLINED {
    UNROLL
    for (int round = 0; round < Windows::kRounds && Windows::has_work(); ++round) {
      // Rows beyond the last repeat it, and are not stored.
      const unsigned row = m + Windows::line_of(round * kThreads) + Windows::line_of(thread_index());
      const auto pixel = Pixel<S>::numbered(P.a.ragged_lines ? min(row, S.pixels() - 1) : row);
      windows.held[round][0] =
          read_window<Windows, S, P.a.vector, Shape.k>(source, pixel, true, k, k + Windows::depth_of(thread_index()));
    }
    next_weights.fetch(weights + k, columns, P.k - k);
  });
  loop.hand_out(memory.slabs, [&](int i, int j, F<P.vector> sum) INLINED {
    if ((P.a.ragged_lines && m + i >= S.pixels()) || (P.b.ragged_lines && j >= columns)) return;
    const long offset = Pixel<S>::numbered(m + i).result_offset() + group * S.writes + n + j;
    store<P.vector>(call.operand<Out>(2) + offset, rounded<Out>(sum));
  });
}

// For each group, parts[split][writes, taps * reads] = d_y[pixels, writes] transposed, times the windows.
template <class T, Correlation S, Product P, ProductTile Shape>
INLINE void weight_parts(const Call& call) {
  using Loop = DoubleBuffer<T, T, P, Shape>;
  using Order = TileOrder<P, Shape>;
  using Windows = typename Loop::LoaderB;
  SHARED(typename Loop::Memory, memory);
  constexpr int kThreads = Loop::kThreads;
  constexpr unsigned kSplitDepth = ceil_div(ceil_div(P.k, Shape.k), Shape.splits) * Shape.k;
  const unsigned split = call.group / Order::kTiles % Shape.splits, group = call.group / Order::kTiles / Shape.splits;
  const unsigned m = Order::row(call.group % Order::kTiles), n = Order::column(call.group % Order::kTiles);
  const unsigned first = split * kSplitDepth;
  const int rows = min<int>(P.m - m, Shape.m), columns = min<int>(P.n - n, Shape.n);
  const int depth = min(S.pixels() - first, kSplitDepth);
  T* d_y = call.operand<T>(0) + first * P.a.depth + group * S.writes + m;
  T* source = call.operand<T>(1) + group * S.reads;

  Loop loop;
  loop.sum_fetched(memory, depth, [&](auto& next_d_y, Windows& windows, int k) INLINED {
    next_d_y.fetch(d_y + k * P.a.depth, rows, depth - k);
    UNROLL
    for (int round = 0; round < Windows::kRounds && Windows::has_work(); ++round) {
      const unsigned line = n + Windows::line_of(round * kThreads) + Windows::line_of(thread_index());
      auto pixel =
          Pixel<S>::numbered(first + k + Windows::depth_of(round * kThreads) + Windows::depth_of(thread_index()));
      UNROLL
      for (int run = 0; run < Windows::kRuns; ++run, pixel.advance()) {
        const bool exists = !P.b.ragged_depth || pixel.image < S.batch;
        windows.held[round][run] = read_window<Windows, S, P.b.vector, Shape.n>(source, pixel, exists, n, line);
      }
    }
  });
  loop.hand_out(memory.slabs, [&](int i, int j, F<P.vector> sum) INLINED {
    if ((P.a.ragged_lines && i >= rows) || (P.b.ragged_lines && j >= columns)) return;
    store<P.vector>(call.operand<float>(3) + ((split * P.batch + group) * P.m + m + i) * P.n + n + j, sum);
  });
}
