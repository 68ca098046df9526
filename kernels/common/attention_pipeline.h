#pragma once

// The main loop of attention's kernels: a ring of stages in shared memory, which fill while an earlier one is used.

#include "common/loaders.h"

// AsyncLoader's calls for a loader that goes through registers. It always loads: after a load that a branch may have
// skipped, the compiler cannot count what is under way, and waits for all of it.
template <class Through>
struct StagedLoader {
  using Target = typename Through::Target;
  static constexpr int kCopies = 0;
  Through registers;

  INLINE void start(Target&, auto* corner, int lines, int depth) { registers.fetch(corner, lines, depth); }
  INLINE void finish(Target& tile) const { registers.deliver(tile); }
};

template <bool IsPortable, class T, Source S, int Lines, int Depth, int Threads, bool Chained>
using PipelineLoader = Choice<IsPortable, StagedLoader<Loader<T, S, Lines, Depth, Threads, Chained>>,
                              Choice<(AsyncLoader<T, S, Lines, Depth, Threads, Chained>::kCopies > 0),
                                     AsyncLoader<T, S, Lines, Depth, Threads, Chained>,
                                     StagedLoader<TransposingLoader<T, S, Lines, Depth, Threads, Chained>>>>;

// load(meanwhile) starts some loaders, calls meanwhile(), and finishes them. Without prefetching, they start after the
// work, which then has their registers.
template <bool Prefetches>
INLINE void load_during(auto load, auto work) {
  if constexpr (Prefetches) {
    load([&]() INLINED {
      keep_order();
      work();
    });
  } else {
    work();
    keep_order();
    load([]() INLINED {});
  }
}

// `Copies` is the sum of kCopies over the loaders of a stage.
template <int Stages, bool Prefetches, int Copies>
struct Pipeline {
  static_assert(Copies == 0 || (Stages > 1 && Prefetches), "a copy needs a stage that is not being read");
  static constexpr int kAhead = max(Stages - 1, 1);

  // load(step, stage, meanwhile) is as above, and is also called for steps beyond the last.
  // compute(step, stage) uses the tiles, and the operands that are `held` in registers.
  static INLINE void run(int steps, auto load, auto compute, const auto&... held) {
    UNROLL
    for (int step = 0; step < kAhead; ++step) load(step, step, []() INLINED { commit(); });
    (held.await(), ...);
    _Pragma("nounroll") for (int step = 0, stage = 0; step < steps; ++step) {
      // After this, the step's tiles are whole, and nobody reads those of the step before.
      barrier_leaving<kAhead - 1>();
      load_during<Prefetches>([&](auto meanwhile)
                                  INLINED { load(step + kAhead, (stage == 0 ? Stages : stage) - 1, meanwhile); },
                              [&]() INLINED {
                                commit();
                                compute(step, stage);
                                if constexpr (Stages == 1) barrier();
                              });
      stage = stage + 1 == Stages ? 0 : stage + 1;
    }
    if constexpr (Copies > 0) barrier_leaving<0>();
  }

  // For use within compute(). It waits for no copy.
  static INLINE void barrier_in_step() { barrier_leaving<kAhead>(); }

 private:
  static INLINE void commit() {
    if constexpr (Copies > 0) commit_copies();
  }
  template <int Groups>
  static INLINE void barrier_leaving() {
    if constexpr (Copies > 0) return barrier_after_copies<Groups, Copies>();
    barrier();
  }
};
