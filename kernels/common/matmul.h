#pragma once

// C = A B on the matrix unit. Entries of the table: A, B, C, scratch, then the epilogue's.

#include "common/call.h"
#include "common/maths.h"
#include "common/tiles.h"

struct Product {
  long batch, m, n, k;
  long a_batch, b_batch;  // Strides.
  Source a, b;            // Their lines are the rows of A and the columns of B.
  int vector;             // Columns that a thread finishes at once. It divides n.
  bool accumulate;        // C += A B.
  bool stores;            // False if only the epilogue wants C.
};

struct ProductTile {
  int m, n, k;
  int waves_m, waves_n;
  int splits;     // Above 1, the parts of each sum go to the scratch, and `add_splits` follows.
  int instances;  // Equal products in the launch.
};

// Completes one vector of C, and hands it to epilogue(row, vector's number in the row, values).
template <class Out, Product P, class Epilogue>
INLINE void finish(const Call& call, long row, int column, F<P.vector> sum, Epilogue epilogue) {
  Out* c = call.operand<Out>(2) + row * P.n + column;
  if constexpr (P.accumulate) sum += load<P.vector, P.vector>(c);
  sum = rounded<Out>(sum);
  if constexpr (P.stores) store<P.vector>(c, sum);
  epilogue(row, column / P.vector, sum);
}

template <class A, class B, Product P, ProductTile Shape>
struct TiledProduct {
  using M = Unit<B, A>;
  static constexpr int kWaves = Shape.waves_m * Shape.waves_n;
  static constexpr int kWaveM = Shape.m / Shape.waves_m, kWaveN = Shape.n / Shape.waves_n;
  using CourierA = Courier<A, P.a, Shape.m, Shape.k, kWaves * kWave>;
  using CourierB = Courier<B, P.b, Shape.n, Shape.k, kWaves * kWave>;

  struct Stage {
    typename CourierA::Target a;
    typename CourierB::Target b;
  };
  union Memory {
    Stage stages[2];
    float slabs[kWaves][16][kWaveN + 4];  // The padding keeps rows in different banks.
  };

  // B is the unit's row operand, so that a lane's sums are neighbours in C.
  F<M::kRows> sums[kWaveM / 16][kWaveN / 16][M::kColumnLines] = {};
  const unsigned wave_m = wave_index() / Shape.waves_n * kWaveM, wave_n = wave_index() % Shape.waves_n * kWaveN;

  INLINE void multiply(Stage& stage) {
    const unsigned lane = lane_index();
    const unsigned own_a = stage.a.place(wave_m + M::column_line(lane), M::first_word(lane));
    const unsigned own_b = stage.b.place(wave_n + M::row_line(lane), M::first_word(lane));
    // Plain multiply-adds, written out, are reordered until they spill.
    constexpr int kAtOnce = M::kDepth > 4 ? Shape.k / M::kDepth : 1;
    _Pragma("unroll kAtOnce") for (int step = 0; step < Shape.k / M::kDepth; ++step) {
      U<M::kWords> a[kWaveM / 16][M::kColumnLines];
      UNROLL
      for (int i = 0; i < kWaveM / 16; ++i) stage.a.template read_operand<M>(own_a, 16 * i, step, a[i]);
      UNROLL
      for (int j = 0; j < kWaveN / 16; ++j) {
        U<M::kWords> b[M::kRowLines];
        stage.b.template read_operand<M>(own_b, 16 * j, step, b);
        UNROLL
        for (int i = 0; i < kWaveM / 16; ++i) M::multiply(b, a[i], sums[i][j]);
      }
      // Runs this long leave no registers for reading the next step early.
      if constexpr (M::kWords > 4) keep_order();
    }
  }

  INLINE void sum(Memory& memory, A* a, B* b, int rows, int columns, int depth) {
    sum_fetched(memory, depth, [&](CourierA& next_a, CourierB& next_b, int k) INLINED {
      next_a.fetch(a + k * P.a.depth, rows, depth - k);
      next_b.fetch(b + k * P.b.depth, columns, depth - k);
    });
  }

  // One stage is multiplied while the next is on its way, so a step needs one barrier.
  template <class Fetch>
  INLINE void sum_fetched(Memory& memory, int depth, Fetch fetch_both) {
    CourierA next_a;
    CourierB next_b;
    const auto fetch = [&](int k) INLINED { fetch_both(next_a, next_b, k); };
    const auto deliver = [&](Stage& stage) INLINED {
      next_a.deliver(stage.a);
      next_b.deliver(stage.b);
      barrier();
    };
    const auto step = [&](int k, int stage) INLINED {
      fetch(k + Shape.k);
      keep_order();
      multiply(memory.stages[stage]);
      keep_order();
      deliver(memory.stages[1 - stage]);
    };
    fetch(0);
    deliver(memory.stages[0]);
    int k = 0;
    _Pragma("nounroll") for (; k + 2 * Shape.k < depth; k += 2 * Shape.k) {
      step(k, 0);
      step(k + Shape.k, 1);
    }
    const bool has_two_left = k + Shape.k < depth;
    if (has_two_left) step(k, 0);
    multiply(memory.stages[has_two_left ? 1 : 0]);
    barrier();
  }

  // Passes the sums through shared memory, so that each thread gets whole vectors and the wave whole rows.
  template <class Take>
  INLINE void hand_out(Memory& memory, Take take) {
    auto& slab = memory.slabs[wave_index()];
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
};

// Workgroups that read the same operands run together, so that memory is read once.
template <Product P, ProductTile Shape>
struct TileOrder {
  static constexpr unsigned kTilesM = ceil_div(P.m, Shape.m), kTilesN = ceil_div(P.n, Shape.n),
                            kTiles = kTilesM * kTilesN;
  static constexpr unsigned kGroups = kTiles * Shape.splits * P.batch;
  // Tiles go in bands a few rows high.
  static constexpr unsigned kBand = kTilesM % 8 == 0 && kTilesN > 8 ? 8 : 1;

  // Instances often share an operand, as query, key and value do, so they take turns.
  static constexpr unsigned renumbered(unsigned number) {
    constexpr unsigned kTurn = Shape.splits > 1 ? kTiles : kBand * kTilesN;
    number = by_die<kGroups * Shape.instances>(number);
    return number / kTurn % Shape.instances * kGroups + number / (kTurn * Shape.instances) * kTurn + number % kTurn;
  }
  static constexpr long row(unsigned tile) { return long{tile / (kBand * kTilesN) * kBand + tile % kBand} * Shape.m; }
  static constexpr long column(unsigned tile) { return long{tile / kBand % kTilesN} * Shape.n; }
};

template <class A, class B, class Out, Product P, ProductTile Shape, class Epilogue>
INLINE void matmul(const Call& call, Epilogue epilogue) {
  using Tiled = TiledProduct<A, B, P, Shape>;
  using Order = TileOrder<P, Shape>;
  SHARED(typename Tiled::Memory, memory);
  constexpr long kSplitDepth = ceil_div(ceil_div(P.k, Shape.k), Shape.splits) * Shape.k;
  const long split = call.group / Order::kTiles % Shape.splits, batch = call.group / Order::kTiles / Shape.splits;
  const long m = Order::row(call.group % Order::kTiles), n = Order::column(call.group % Order::kTiles);
  const long k = split * kSplitDepth;
  const int rows = least<long>(P.m - m, Shape.m), columns = least<long>(P.n - n, Shape.n);
  const int depth = P.k % kSplitDepth == 0 ? kSplitDepth : least(P.k - k, kSplitDepth);

  Tiled tiled;
  tiled.sum(memory, call.operand<A>(0) + batch * P.a_batch + m * P.a.line + k * P.a.depth,
            call.operand<B>(1) + batch * P.b_batch + n * P.b.line + k * P.b.depth, rows, columns, depth);
  tiled.hand_out(memory, [&](int i, int j, F<P.vector> sum) INLINED {
    if ((P.a.ragged_lines && i >= rows) || (P.b.ragged_lines && j >= columns)) return;
    const long row = batch * P.m + m + i;
    if constexpr (Shape.splits == 1) {
      finish<Out, P>(call, row, n + j, sum, epilogue);
    } else {
      store<P.vector>(call.operand<float>(3) + (split * P.batch * P.m + row) * P.n + n + j, sum);
    }
  });
}

// Calls visit(row, column) for this thread's vector of C, if it has one.
template <Product P, int Threads, class Visit>
INLINE void for_own_vector(const Call& call, Visit visit) {
  const unsigned long element = (static_cast<unsigned long>(call.group) * Threads + thread_index()) * P.vector;
  if (element < P.batch * P.m * P.n) visit(element / P.n, element % P.n);
}

template <class Out, Product P, int Splits, int Threads, class Epilogue>
INLINE void add_splits(const Call& call, Epilogue epilogue) {
  for_own_vector<P, Threads>(call, [&](long row, int column) INLINED {
    F<P.vector> sum = 0;
    _Pragma("unroll 4") for (int split = 0; split < Splits; ++split) {
      sum += load<P.vector, P.vector>(call.operand<float>(3) + (split * P.batch * P.m + row) * P.n + column);
    }
    finish<Out, P>(call, row, column, sum, epilogue);
  });
}

// After a vendor's library has written C.
template <class Out, Product P, int Threads, class Epilogue>
INLINE void apply_epilogue(const Call& call, Epilogue epilogue) {
  for_own_vector<P, Threads>(call, [&](long row, int column) INLINED {
    epilogue(row, column / P.vector, load<P.vector, P.vector>(call.operand<Out>(2) + row * P.n + column));
  });
}

// The definition, against which the others are checked.
template <class A, class B, class Out, Product P, int Threads, class Epilogue>
INLINE void plain_matmul(const Call& call, Epilogue epilogue) {
  for_own_vector<P, Threads>(call, [&](long row, int column) INLINED {
    A* a = call.operand<A>(0) + row / P.m * P.a_batch + row % P.m * P.a.line;
    B* b = call.operand<B>(1) + row / P.m * P.b_batch + column * P.b.line;
    F<P.vector> sum = 0;
    _Pragma("nounroll") for (long k = 0; k < P.k; ++k) {
      sum += load<1>(a + k * P.a.depth)[0] *
             each<P.vector>([&](int l) { return load<1>(b + l * P.b.line + k * P.b.depth)[0]; });
    }
    finish<Out, P>(call, row, column, sum, epilogue);
  });
}
