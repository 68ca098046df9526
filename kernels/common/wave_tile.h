#pragma once

// A workgroup computes one tile of C = A B, and each of its waves a rectangle of that, in registers. A rectangle of
// M by N reads M + N lines from shared memory for M N dot products, so it is as large as the registers allow.

#include "common/loaders.h"

struct Product {
  long batch, m, n, k;
  long a_batch, b_batch;  // Strides.
  Source a, b;            // Their lines are the rows of A and the columns of B.
  int vector;             // Columns that a thread finishes at once. It divides n.
  bool accumulate;        // C += A B.
  bool stores;            // False if only the epilogue wants C.
};

// See main_loops.h, and for the last, hopper/matmul.h.
enum class MainLoop : unsigned char { double_buffer, transposing, multistage, ping_pong, warpgroup };

struct ProductTile {
  int m, n, k;
  int waves_m, waves_n;
  int splits = 1;     // Above 1, the parts of each sum go to the scratch, and `add_splits` follows.
  int instances = 1;  // Equal products in the launch.
  MainLoop loop = MainLoop::double_buffer;
  int stages = 2;          // In shared memory.
  int shared_bytes = 0;    // That the launch gives, if static memory may not be enough.
  int staggers = 1;        // Rows of tiles take turns among so many first steps.
  bool owns_rows = false;  // A row epilogue takes the sums, which leave through hand_out_rows().
};

template <class A, class B, Product P, ProductTile Shape>
struct WaveTile {
  // B is the unit's row operand, so that a lane's sums are neighbours in C.
  using M = Unit<B, A>;
  static constexpr int kWaves = Shape.waves_m * Shape.waves_n, kThreads = kWaves * kWave;
  static constexpr int kWaveM = Shape.m / Shape.waves_m, kWaveN = Shape.n / Shape.waves_n;
  static constexpr int kFragmentsM = kWaveM / 16, kFragmentsN = kWaveN / 16;
  using FragmentA = U<M::kWords>[M::kColumnLines];
  using FragmentB = U<M::kWords>[M::kRowLines];
  // The padding keeps rows in different banks.
  using Slabs = float[Shape.owns_rows ? 1 : kWaves][16][kWaveN + 4];

  F<M::kRows> sums[kFragmentsM][kFragmentsN][M::kColumnLines] = {};
  const unsigned wave_m = wave_index() / Shape.waves_n * kWaveM, wave_n = wave_index() % Shape.waves_n * kWaveN;

  template <class Tile>
  INLINE void read_a(Tile& tile, int i, int step, FragmentA& fragment) const {
    tile.template read_fragment<M, Side::columns>(wave_m, 16 * i, step, fragment);
  }
  template <class Tile>
  INLINE void read_b(Tile& tile, int j, int step, FragmentB& fragment) const {
    tile.template read_fragment<M, Side::rows>(wave_n, 16 * j, step, fragment);
  }

  // Passes the sums through shared memory, so that each thread gets whole vectors and the wave whole rows.
  template <class Take>
  INLINE void hand_out(Slabs& slabs, Take take) {
    auto& slab = slabs[wave_index()];
    const unsigned lane = lane_index();
    UNROLL
    for (int i = 0; i < kWaveM / 16; ++i) {
      UNROLL
      for (int j = 0; j < kWaveN / 16; ++j) {
        UNROLL
        for (int e = 0; e < M::kColumnLines * M::kRows; e += M::kRowRun) {
          const int line = e / M::kRows, r = e % M::kRows;
          float* p = &slab[M::column_line(lane) + line * 16 / M::kColumnLines][16 * j + M::row(M::group(lane), r)];
          write<M::kRowRun>(p, part<M::kRowRun>(sums[i][j][line], r) * kCorrection<A>);
        }
      }
      wave_barrier();
      _Pragma("nounroll") for (unsigned e = lane * P.vector; e < 16 * kWaveN; e += kWave * P.vector) {
        take(wave_m + 16 * i + e / kWaveN, wave_n + e % kWaveN,
             read<float, P.vector, P.vector>(&slab[e / kWaveN][e % kWaveN]));
      }
      wave_barrier();
    }
  }

  // Passes the sums through shared memory in parts, each of which has whole rows of the tile: an equal run from each
  // row of waves. Calls take(a function from the slab's line to the tile's row) for each part.
  template <class Out, int Lines, int Stride, class Take>
  INLINE void hand_out_rows(Out (&slab)[Lines][Stride], Take take) {
    constexpr int kRun = Lines / Shape.waves_m, kRuns = kFragmentsN * M::kColumnLines * M::kRows / M::kRowRun;
    const unsigned lane = lane_index(), own_line = wave_m / kWaveM * kRun + M::column_line(lane);
    // All are rounded at once, which leaves the epilogue half of their registers.
    Stored<Out, M::kRowRun, M::kRowRun> runs[kFragmentsM][kRuns];
    const auto for_each_run = [&](int first, int end, auto visit) INLINED {
      UNROLL
      for (int n = first / 16 * kRuns; n < end / 16 * kRuns; ++n) {
        const int i = n / kRuns, e = n % kRuns * M::kRowRun;
        visit(runs[i][n % kRuns], i, e / M::kRows / M::kColumnLines, e / M::kRows % M::kColumnLines, e % M::kRows);
      }
    };
    for_each_run(0, kWaveM, [&](auto& run, int i, int j, int line, int r) INLINED {
      store_rounded(run.elements, part<M::kRowRun>(sums[i][j][line], r) * kCorrection<A>);
      if constexpr (sizeof(run) % 4 == 0) await_load(read<unsigned, sizeof(run) / 4>(&run));
    });
    UNROLL
    for (int first = 0; first < kWaveM; first += kRun) {
      if (first > 0) barrier();
      for_each_run(first, first + kRun, [&]<class Run>(Run& run, int i, int j, int line, int r) INLINED {
        Out* place = slab[own_line + 16 * i - first + line * 16 / M::kColumnLines] + wave_n + 16 * j;
        *reinterpret_cast<Run*>(place + M::row(M::group(lane), r)) = run;
      });
      barrier();
      take([&](unsigned line) INLINED { return line / kRun * kWaveM + first + line % kRun; });
    }
  }
};
