#pragma once

// A convolution whose groups are single channels leaves a matrix unit nothing to do. A thread takes a vector of
// channels, and a run of neighbouring results whose windows overlap. The table is that of convolution.h.

#include "common/convolution.h"

// Zeros outside [0, Extent). It reads the nearest pixel there, since a branch would wait for each read in turn.
template <int Vector, int Extent, long Channels, class T>
INLINE F<Vector> read_or_zeros(T* row, int column) {
  const F<Vector> x = load<Vector, Vector>(row + max(min(column, Extent - 1), 0) * Channels);
  return static_cast<unsigned>(column) < Extent ? x : F<Vector>(0);
}

// Reads one row of the windows of Run results, each pixel once, and calls visit(result, tap, values) for each use.
template <Correlation S, int Vector, int Run, class T, class Visit>
INLINE void for_window_row(T* source, Pixel<S> first, int row, Visit visit) {
  T* line = source + source_offset<S>(first.image, row, 0);
  UNROLL
  for (int column = 0; column < (Run - 1) * S.across.source_step + S.across.taps; ++column) {
    const F<Vector> x = read_or_zeros<Vector, S.across.source_extent, S.groups>(line, first.source_column() + column);
    UNROLL
    for (int i = 0; i < Run; ++i) {
      const int tap = column - i * S.across.source_step;
      if (tap >= 0 && tap < S.across.taps) visit(i, tap, x);
    }
  }
}

template <Correlation S, int Run>
constexpr unsigned kRunsInRow = ceil_div(S.across.count, Run);

template <Correlation S, int Run>
constexpr Pixel<S> first_of_run(unsigned run) {
  const unsigned line = run / kRunsInRow<S, Run>;
  return {static_cast<int>(line / S.down.count), static_cast<int>(line % S.down.count),
          static_cast<int>(run % kRunsInRow<S, Run> * Run)};
}

// The scratch has the weights as [taps, channels].
template <class T, class Out, Correlation S, int Vector, int Run, int Threads>
INLINE void depthwise(const Call& call) {
  constexpr unsigned kVectors = S.groups / Vector;
  for_own_number<long{S.batch} * S.down.count * kRunsInRow<S, Run> * kVectors, Threads>(call, [&](auto number) INLINED {
    const int channel = number % kVectors * Vector;
    Pixel<S> pixel = first_of_run<S, Run>(number / kVectors);
    F<Vector> sums[Run] = {};
    _Pragma("nounroll") for (int tap_row = 0; tap_row < S.down.taps; ++tap_row) {
      const int row = pixel.source_row() + tap_row;
      if (!is_in_source<S.down>(row)) continue;
      F<Vector> weights[S.across.taps];
      UNROLL
      for (int tap = 0; tap < S.across.taps; ++tap)
        weights[tap] = load<Vector, Vector>(call.operand<T>(3) + (tap_row * S.across.taps + tap) * S.groups + channel);
      for_window_row<S, Vector, Run>(call.operand<T>(0) + channel, pixel, row,
                                     [&](int i, int tap, F<Vector> x) INLINED { sums[i] += x * weights[tap]; });
    }
    UNROLL
    for (int i = 0; i < Run; ++i, ++pixel.column) {
      if (S.across.count % Run == 0 || pixel.column < S.across.count)
        store<Vector>(call.operand<Out>(2) + pixel.result_offset() + channel, rounded<Out>(sums[i]));
    }
  });
}

// A thread sums one row of taps over one part of the runs. `add_weight_parts` follows.
template <class T, Correlation S, int Vector, int Run, int Splits, int Threads>
INLINE void depthwise_weight_parts(const Call& call) {
  constexpr unsigned kVectors = S.groups / Vector, kRuns = S.batch * S.down.count * kRunsInRow<S, Run>;
  constexpr unsigned kShare = ceil_div(kRuns, Splits);
  for_own_number<long{Splits} * S.down.taps * kVectors, Threads>(call, [&](unsigned number) INLINED {
    const int channel = number % kVectors * Vector, tap_row = number / kVectors % S.down.taps;
    const unsigned split = number / kVectors / S.down.taps;
    F<Vector> sums[S.across.taps] = {};
    _Pragma("nounroll") for (unsigned run = split * kShare; run < min((split + 1) * kShare, kRuns); ++run) {
      const Pixel<S> pixel = first_of_run<S, Run>(run);
      const int row = pixel.source_row() + tap_row;
      if (!is_in_source<S.down>(row)) continue;
      T* line = call.operand<T>(0) + Pixel<S>{pixel.image, pixel.row, 0}.result_offset() + channel;
      F<Vector> d_y[Run];
      UNROLL
      for (int i = 0; i < Run; ++i) d_y[i] = read_or_zeros<Vector, S.across.count, S.groups>(line, pixel.column + i);
      for_window_row<S, Vector, Run>(call.operand<T>(1) + channel, pixel, row,
                                     [&](int i, int tap, F<Vector> x) INLINED { sums[tap] += x * d_y[i]; });
    }
    UNROLL
    for (int tap = 0; tap < S.across.taps; ++tap) {
      const long offset = split * S.weights() + (tap_row * S.across.taps + tap) * S.groups + channel;
      store<Vector>(call.operand<float>(3) + offset, sums[tap]);
    }
  });
}
