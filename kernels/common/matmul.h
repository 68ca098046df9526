#pragma once

// C = A B on the matrix unit. Entries of the table: A, B, C, scratch, then the epilogue's.
//
// A tile of m by n reads (m + n) k elements for 2 m n k FLOPs, so a large one spares the caches. Where large tiles are
// too few to fill the GPU, the sum is split among workgroups too. The parts are then added by a second launch, in a
// fixed order, so that results repeat bit for bit.

#include "common/call.h"
#include "common/main_loops.h"
#include "common/maths.h"
#include "common/row_epilogue.h"

// Completes one vector of C, and hands it to epilogue(row, vector's number in the row, values).
template <class Out, Product P, class Epilogue>
INLINE void finish(const Call& call, long row, int column, F<P.vector> sum, Epilogue epilogue) {
  Out* c = call.operand<Out>(2) + row * P.n + column;
  if constexpr (P.accumulate) sum += load<P.vector, P.vector>(c);
  sum = rounded<Out>(sum);
  if constexpr (P.stores) store<P.vector>(c, sum);
  epilogue(row, column / P.vector, sum);
}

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

template <class A, class B, class Out, Product P, ProductTile Shape, class Loop, class Epilogue>
INLINE void multiply_tile(const Call& call, auto& memory, Epilogue epilogue) {
  using Order = TileOrder<P, Shape>;
  constexpr long kSplitDepth = ceil_div(ceil_div(P.k, Shape.k), Shape.splits) * Shape.k;
  const long split = call.group / Order::kTiles % Shape.splits, batch = call.group / Order::kTiles / Shape.splits;
  const long m = Order::row(call.group % Order::kTiles), n = Order::column(call.group % Order::kTiles);
  const long k = split * kSplitDepth;
  const int rows = min<long>(P.m - m, Shape.m), columns = min<long>(P.n - n, Shape.n);
  const int depth = P.k % kSplitDepth == 0 ? kSplitDepth : min(P.k - k, kSplitDepth);
  // Lines that are a large power of two apart all begin in the same few channels of a cache. Tiles that begin their
  // sums at different depths use all the channels between them, as padding would have them do.
  const unsigned stagger = static_cast<unsigned>(m / Shape.m) % Shape.staggers * Shape.k;

  Loop loop;
  loop.sum(memory.of_loop, {.a = call.operand<A>(0) + batch * P.a_batch + m * P.a.line + k * P.a.depth,
                            .b = call.operand<B>(1) + batch * P.b_batch + n * P.b.line + k * P.b.depth,
                            .rows = rows,
                            .columns = columns,
                            .depth = depth,
                            .first_k = static_cast<int>(stagger) < depth ? stagger : 0});
  const auto is_inside = [&](int i, int j)
                             INLINED { return (!P.a.ragged_lines || i < rows) && (!P.b.ragged_lines || j < columns); };
  if constexpr (Shape.owns_rows) {
    // The epilogue's rows lie side by side in one of C, as heads do.
    constexpr int kLength = Epilogue::kLength, kAcross = min<long>(P.n, Shape.n) / kLength;
    constexpr int kLines = sizeof(memory.slab) / sizeof(memory.slab[0]);
    static_assert(Shape.splits == 1 && !P.accumulate && (Shape.n % kLength == 0 || P.n <= Shape.n));
    loop.hand_out_rows(memory.slab, [&](auto row_of) INLINED {
      finish_rows<kLines * kAcross, Loop::kThreads>(
          epilogue, call.operand<Out>(2), thread_index(), [&](unsigned own) INLINED {
            const int i = row_of(own / kAcross), j = own % kAcross * kLength;
            const long first = (batch * P.m + m) * (P.n / kLength) + n / kLength;
            const int offset = is_inside(i, j) ? i * static_cast<int>(P.n / kLength) + j / kLength : 0;
            return HeldRow<Out>{&memory.slab[own / kAcross][j], first + offset, is_inside(i, j)};
          });
    });
  } else {
    loop.hand_out(memory.of_loop.slabs, [&](int i, int j, F<P.vector> sum) INLINED {
      if (!is_inside(i, j)) return;
      const long row = batch * P.m + m + i;
      if constexpr (Shape.splits == 1) {
        finish<Out, P>(call, row, n + j, sum, epilogue);
      } else {
        store<P.vector>(call.operand<float>(3) + (split * P.batch * P.m + row) * P.n + n + j, sum);
      }
    });
  }
}

// As many of the tile's rows as fit in the main loop's memory, but at least a fragment's from each row of waves.
template <class Out, ProductTile Shape>
constexpr int slab_lines(unsigned long bytes) {
  if (!Shape.owns_rows) return 1;
  int lines = Shape.m;
  while (lines > 16 * Shape.waves_m && lines * (Shape.n + kRowPadding) * sizeof(Out) > bytes) lines /= 2;
  return lines;
}

template <class A, class B, class Out, Product P, ProductTile Shape, class Epilogue>
INLINE void matmul(const Call& call, Epilogue epilogue) {
  using Loop = typename MainLoopFor<A, B, P, Shape>::Type;
  union Memory {
    typename Loop::Memory of_loop;
    Out slab[slab_lines<Out, Shape>(sizeof(of_loop))][Shape.n + kRowPadding];
  };
  if constexpr (Shape.shared_bytes > 0) {
    LARGE_SHARED(Memory, memory, Shape.shared_bytes);
    multiply_tile<A, B, Out, P, Shape, Loop>(call, memory, epilogue);
  } else {
    SHARED(Memory, memory);
    multiply_tile<A, B, Out, P, Shape, Loop>(call, memory, epilogue);
  }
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

// Of one line of A with a vector of B's, over that part of the depth.
template <Product P, class A, class B>
INLINE F<P.vector> plain_sums(A* a, B* b, long first, long end) {
  F<P.vector> sum = 0;
  _Pragma("nounroll") for (long k = first; k < end; ++k) {
    sum += load<1>(a + k * P.a.depth)[0] *
           each<P.vector>([&](int l) { return load<1>(b + l * P.b.line + k * P.b.depth)[0]; });
  }
  return sum;
}

// The definition, against which the others are checked.
template <class A, class B, class Out, Product P, int Threads, class Epilogue>
INLINE void plain_matmul(const Call& call, Epilogue epilogue) {
  for_own_vector<P, Threads>(call, [&](long row, int column) INLINED {
    A* a = call.operand<A>(0) + row / P.m * P.a_batch + row % P.m * P.a.line;
    B* b = call.operand<B>(1) + row / P.m * P.b_batch + column * P.b.line;
    finish<Out, P>(call, row, column, plain_sums<P>(a, b, 0, P.k), epilogue);
  });
}
