#pragma once

// The main loops of a product. Each walks along the dot product, Shape.k at a step, and hides the wait for global
// memory behind the matrix unit's work on earlier steps. They differ in what the hardware offers for that.

#include "common/wave_tile.h"

// The parts of the operands that one tile of C needs: each begins at its pointer, and goes on for `depth`.
template <class A, class B>
struct Panels {
  A* a;
  B* b;
  int rows, columns, depth;
  unsigned first_k;  // Where a loop with a ring begins. It goes round from there.
};

template <class LoaderA, class LoaderB, int Stages, class Slabs>
union ProductMemory {
  struct Stage {
    typename LoaderA::Target a;
    typename LoaderB::Target b;
  } stages[Stages];
  Slabs slabs;
};

// For every GPU. One stage is multiplied while the next step's tiles wait in registers, and those then go to the other
// stage, so a step needs one barrier.
template <class A, class B, Product P, ProductTile Shape>
struct DoubleBuffer : WaveTile<A, B, P, Shape> {
  using W = WaveTile<A, B, P, Shape>;
  using M = typename W::M;
  template <class T, Source S, int Lines>
  using LoaderOf = Choice<Shape.loop == MainLoop::transposing, TransposingLoader<T, S, Lines, Shape.k, W::kThreads>,
                          Loader<T, S, Lines, Shape.k, W::kThreads>>;
  using LoaderA = LoaderOf<A, P.a, Shape.m>;
  using LoaderB = LoaderOf<B, P.b, Shape.n>;
  using Memory = ProductMemory<LoaderA, LoaderB, 2, typename W::Slabs>;
  using Stage = typename Memory::Stage;

  INLINE void multiply(Stage& stage) {
    // Plain multiply-adds, written out, are reordered until they spill.
    constexpr int kAtOnce = M::kDepth > 4 ? Shape.k / M::kDepth : 1;
    _Pragma("unroll kAtOnce") for (int step = 0; step < Shape.k / M::kDepth; ++step) {
      typename W::FragmentA a[W::kFragmentsM];
      UNROLL
      for (int i = 0; i < W::kFragmentsM; ++i) this->read_a(stage.a, i, step, a[i]);
      UNROLL
      for (int j = 0; j < W::kFragmentsN; ++j) {
        typename W::FragmentB b;
        this->read_b(stage.b, j, step, b);
        UNROLL
        for (int i = 0; i < W::kFragmentsM; ++i) M::multiply(b, a[i], this->sums[i][j]);
      }
      // Runs this long leave no registers for reading the next step early.
      if constexpr (M::kWords > 4) keep_order();
    }
  }

  INLINE void sum(Memory& memory, const Panels<A, B>& panels) {
    sum_fetched(memory, panels.depth, [&](LoaderA& next_a, LoaderB& next_b, int k) INLINED {
      next_a.fetch(panels.a + k * P.a.depth, panels.rows, panels.depth - k);
      next_b.fetch(panels.b + k * P.b.depth, panels.columns, panels.depth - k);
    });
  }

  template <class Fetch>
  INLINE void sum_fetched(Memory& memory, int depth, Fetch fetch_both) {
    LoaderA next_a;
    LoaderB next_b;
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
};

// Hands one operand's tiles to a ring of stages, in order. A step has `Slices` of them, each `Depth` deep.
template <class T, Source S, int Lines, int Depth, int Slices, int Threads, bool IsStaggered>
struct Feed {
  using Async = AsyncLoader<T, S, Lines, Depth, Threads>;
  T* panel;
  int lines, depth;
  unsigned k;
  int fed = 0;
  Async loaders[Slices];

  // Past the end, a copy writes zeros. A load into registers repeats an earlier one instead, since a branch round it
  // would make the compiler wait for all loads at once.
  INLINE void start(int slice, typename Async::Target& tile) {
    constexpr bool kGoesRound = IsStaggered || Async::kCopies == 0;
    const unsigned from = kGoesRound ? k : fed;
    const int deep = S.ragged_depth ? depth - static_cast<int>(from) - slice * Depth : Depth;
    loaders[slice].start(tile, panel + from * S.depth + slice * Depth * S.depth, S.ragged_lines ? lines : Lines,
                         Async::kCopies > 0 && fed >= depth ? 0 : deep);
    if (slice < Slices - 1) return;
    fed += Slices * Depth;
    k = static_cast<int>(k) + Slices * Depth < depth ? k + Slices * Depth : 0;
  }
};

// The stage that is `ahead` of `stage` in a ring. A true division would cost several instructions.
template <unsigned Stages>
constexpr unsigned ring_stage(unsigned stage, unsigned ahead) {
  const unsigned sum = stage + ahead % Stages;
  return (Stages & (Stages - 1)) == 0 ? sum % Stages : min(sum, sum - Stages);
}

// For GPUs with asynchronous copies. While one stage is multiplied, copies into all the others are on their way.
//
// A wave holds all its fragments of A, and streams those of B past them, reading one ahead. During the last of B, each
// fragment of A is replaced as soon as it has been used. So a stage has been read to its end before its last products
// begin, and the step's one barrier stands there: the first reads of the next stage hide behind those products.
template <class A, class B, Product P, ProductTile Shape>
struct Multistage : WaveTile<A, B, P, Shape> {
  using W = WaveTile<A, B, P, Shape>;
  using M = typename W::M;
  using FeedA = Feed<A, P.a, Shape.m, Shape.k, 1, W::kThreads, (Shape.staggers > 1)>;
  using FeedB = Feed<B, P.b, Shape.n, Shape.k, 1, W::kThreads, (Shape.staggers > 1)>;
  using Memory = ProductMemory<typename FeedA::Async, typename FeedB::Async, Shape.stages, typename W::Slabs>;
  using Stage = typename Memory::Stage;
  static constexpr int kCopies = FeedA::Async::kCopies + FeedB::Async::kCopies, kDepths = Shape.k / M::kDepth;
  static_assert(W::kFragmentsN % 2 == 0);

  INLINE void sum(Memory& memory, const Panels<A, B>& panels) {
    FeedA feed_a{panels.a, panels.rows, panels.depth, panels.first_k};
    FeedB feed_b{panels.b, panels.columns, panels.depth, panels.first_k};
    const auto start = [&](Stage& stage) INLINED {
      feed_a.start(0, stage.a);
      feed_b.start(0, stage.b);
      commit_copies();
    };
    const auto finish = [&](Stage& stage) INLINED {
      feed_a.loaders[0].finish(stage.a);
      feed_b.loaders[0].finish(stage.b);
    };
    UNROLL
    for (int stage = 0; stage < Shape.stages - 1; ++stage) {
      start(memory.stages[stage]);
      finish(memory.stages[stage]);
    }
    barrier_after_copies<Shape.stages - 2, kCopies>();
    typename W::FragmentA a[W::kFragmentsM];
    typename W::FragmentB b[2];
    UNROLL
    for (int i = 0; i < W::kFragmentsM; ++i) this->read_a(memory.stages[0].a, i, 0, a[i]);
    this->read_b(memory.stages[0].b, 0, 0, b[0]);

    const auto step = [&](int stage) INLINED {
      Stage& freed = memory.stages[(stage + Shape.stages - 1) % Shape.stages];
      start(freed);
      UNROLL
      for (int turn = 0; turn < kDepths * W::kFragmentsN; ++turn) {
        const int j = turn % W::kFragmentsN, next_j = (turn + 1) % W::kFragmentsN;
        const int next_depth = (turn + 1) / W::kFragmentsN % kDepths;
        const bool is_last = next_j == 0 && next_depth == 0;
        if (is_last) finish(freed);
        if (is_last) barrier_after_copies<Shape.stages - 2, kCopies>();
        Stage& next = memory.stages[is_last ? (stage + 1) % Shape.stages : stage];
        this->read_b(next.b, next_j, next_depth, b[next_j % 2]);
        keep_order();
        UNROLL
        for (int i = 0; i < W::kFragmentsM; ++i) {
          M::multiply(b[j % 2], a[i], this->sums[i][j]);
          if (next_j == 0) this->read_a(next.a, i, next_depth, a[i]);
          if (next_j == 0) keep_order();
        }
        keep_order();
      }
    };
    // Written out once round the ring, the stages' addresses are constants.
    _Pragma("nounroll") for (int left = panels.depth; left > 0;) {
      UNROLL
      for (int stage = 0; stage < Shape.stages; ++stage) {
        step(stage);
        left -= Shape.k;
        if (left <= 0) break;
      }
    }
    barrier_after_copies<0, kCopies>();
  }
};

// For CDNA, where each SIMD has two of the workgroup's waves. Left alone they would both load and then both multiply.
// Here one runs a barrier behind the other, so that between any two barriers one loads while the other multiplies:
//
//   turn          2s         2s + 1       2s + 2
//   early waves   load s     multiply s   load s + 1
//   late waves    multiply   load s       multiply s
//
// To load slice s is to read its fragments, and to see to it that this wave's share of slice s + 1 is in its stage.
// That stage was last read in turn 2s - 1 and is next read in turn 2s + 2, so two stages are enough. gfx950's copies go
// further ahead, into as many as fit.
//
// A slice is what a wave's registers hold, mostly 64 bytes of each line. That is half a cache line, so a step has two
// slices, and they are fetched together.
template <class A, class B, Product P, ProductTile Shape>
struct PingPong : WaveTile<A, B, P, Shape> {
  using W = WaveTile<A, B, P, Shape>;
  using M = typename W::M;
  static constexpr int kSlices = Shape.k / M::kDepth;
  using FeedA = Feed<A, P.a, Shape.m, M::kDepth, kSlices, W::kThreads, (Shape.staggers > 1)>;
  using FeedB = Feed<B, P.b, Shape.n, M::kDepth, kSlices, W::kThreads, (Shape.staggers > 1)>;
  using Memory = ProductMemory<typename FeedA::Async, typename FeedB::Async, Shape.stages, typename W::Slabs>;
  static constexpr int kCopies = FeedA::Async::kCopies + FeedB::Async::kCopies;
  static_assert(W::kWaves == 8 && kSlices <= 2 && (kCopies == 0 || Shape.stages > kSlices));

  // Whether the loading of slice s is the time to start that of slice s + ahead. s is negative before the first.
  template <Source S, class Feed>
  static constexpr bool is_due(int s, int ahead) {
    constexpr bool kCopied = Feed::Async::kCopies > 0;
    constexpr int kFarthest = kCopied ? Shape.stages - 1 : kSlices + 1;
    // A transposed operand has whole cache lines in one slice, so its registers are refilled at once.
    constexpr int kTogether = !kCopied && S.is_transposed() ? 1 : kSlices;
    return s + ahead >= 0 && (s + kFarthest + 1) % kTogether == 0 && ahead <= kFarthest &&
           ahead > kFarthest - kTogether;
  }
  // Once slice s + 1 has landed. One slice fewer is behind it if none was started just now.
  static INLINE void end_loading(int s) {
    keep_order();
    if ((s + Shape.stages) % kSlices == 0) {
      barrier_after_copies<Shape.stages - 2, kCopies>();
    } else {
      barrier_after_copies<max(Shape.stages - 3, 0), kCopies>();
    }
    keep_order();
  }

  INLINE void sum(Memory& memory, const Panels<A, B>& panels) {
    FeedA feed_a{panels.a, panels.rows, panels.depth, panels.first_k};
    FeedB feed_b{panels.b, panels.columns, panels.depth, panels.first_k};
    // Slices start in order, since the wait can only count.
    const auto advance = [&](int s, unsigned stage) INLINED {
      auto& next = memory.stages[ring_stage<Shape.stages>(stage, 1)];
      if (s >= -1) feed_a.loaders[(s + 1) % kSlices].finish(next.a);
      if (s >= -1) feed_b.loaders[(s + 1) % kSlices].finish(next.b);
      UNROLL
      for (int ahead = 1; ahead <= Shape.stages + 1; ++ahead) {
        auto& later = memory.stages[ring_stage<Shape.stages>(stage, ahead)];
        if (is_due<P.a, FeedA>(s, ahead)) feed_a.start((s + ahead) % kSlices, later.a);
        if (is_due<P.b, FeedB>(s, ahead)) feed_b.start((s + ahead) % kSlices, later.b);
      }
    };
    UNROLL
    for (int s = -2 * Shape.stages; s < 0; ++s) advance(s, (s + 2 * Shape.stages) % Shape.stages);
    end_loading(-1);
    const bool is_late = wave_index() >= W::kWaves / 2;
    if (is_late) bare_barrier();

    unsigned stage = 0;
    _Pragma("nounroll") for (int k = 0; k < panels.depth; k += Shape.k) {
      UNROLL
      for (int s = 0; s < kSlices; ++s) {
        typename W::FragmentA a[W::kFragmentsM];
        typename W::FragmentB b[W::kFragmentsN];
        UNROLL
        for (int j = 0; j < W::kFragmentsN; ++j) this->read_b(memory.stages[stage].b, j, 0, b[j]);
        UNROLL
        for (int i = 0; i < W::kFragmentsM; ++i) this->read_a(memory.stages[stage].a, i, 0, a[i]);
        advance(s, stage);
        stage = ring_stage<Shape.stages>(stage, 1);
        end_loading(s);

        set_urgent<true>();
        UNROLL
        for (int i = 0; i < W::kFragmentsM; ++i) {
          UNROLL
          for (int j = 0; j < W::kFragmentsN; ++j) M::multiply(b[j], a[i], this->sums[i][j]);
        }
        set_urgent<false>();
        bare_barrier();
      }
    }
    if (!is_late) bare_barrier();
    barrier_after_copies<0, kCopies>();
  }
};

template <class A, class B, Product P, ProductTile Shape>
struct MainLoopFor {
  using Type = DoubleBuffer<A, B, P, Shape>;
};
template <class A, class B, Product P, ProductTile Shape>
  requires(Shape.loop == MainLoop::multistage)
struct MainLoopFor<A, B, P, Shape> {
  using Type = Multistage<A, B, P, Shape>;
};
template <class A, class B, Product P, ProductTile Shape>
  requires(Shape.loop == MainLoop::ping_pong)
struct MainLoopFor<A, B, P, Shape> {
  using Type = PingPong<A, B, P, Shape>;
};
