#pragma once

// Flash attention's forward pass by wgmma. common/attention.h derives it. The tensor maps are those of Q, K and V.
//
// For a head of 128, the exponentials of a step take half as long as its two products. So a step starts its own scores
// and then the step before's weighted sum, and works on the scores while that sum is made.

#include "hopper/attention_tiles.h"

// Has the two warpgroups start their products in turn, so that one's products hide the other's exponentials.
template <bool IsOn>
struct Turns {
  Mbarrier* barriers;
  unsigned own, parity = own ^ 1;

  INLINE void take(auto start) {
    if constexpr (IsOn) mbarrier_wait(barriers + own, parity);
    start();
    if (IsOn && is_elected()) mbarrier_arrive(barriers + (own ^ 1));
    parity ^= 1;
  }
};

// For a lane's two queries.
struct RunningSoftmax {
  // The maxima may lag by this power of two, which spares nearly every step the rescaling of the result.
  static constexpr float kLag = 8;
  float scale;
  F<2> maxima = -1e30f, totals = 0;

  // Makes weights of the scores. True if the sums so far must then be multiplied by `shrink`.
  template <class W, int N>
  INLINE bool weigh(float (&scores)[N], F<2>& shrink) {
    F<4> of_quarters = -kInfinity;
    UNROLL
    for (int i = 0; i < N; ++i) of_quarters[i % 4] = __builtin_fmaxf(of_quarters[i % 4], scores[i]);
    const F<2> highest =
        scale * each<2>([&](int own) { return __builtin_fmaxf(of_quarters[2 * own], of_quarters[2 * own + 1]); });
    const bool rises = any_lane(__builtin_reduce_or(highest > maxima + kLag) != 0);
    if (rises) {
      UNROLL
      for (int own = 0; own < 2; ++own) {
        const float raised = max<float>(maxima[own], W::template over_column<Max>(highest[own]));
        shrink[own] = fast_exp2(maxima[own] - raised);
        maxima[own] = raised;
      }
      totals *= shrink;
    }
    UNROLL
    for (int i = 0; i < N; ++i) {
      scores[i] = fast_exp2(scores[i] * scale - maxima[i / 2 % 2]);
      totals[i / 2 % 2] += scores[i];
    }
    return rises;
  }
};

template <class T, Attention A, int SharedBytes, bool TakesTurns>
INLINE void warpgroup_attention(auto& call) {
  constexpr int kRows = 128;
  using W = OwningWave<T, A, Owned::queries, kRows>;
  struct Memory {
    HeadTile<A.q, kOwnedPositions> queries[2];
    HeadTile<A.k, kRows> keys[2];
    HeadTile<A.v, kRows> values[2];
    HeadSlabs<T, A.v.size> slabs;
    RingBarriers<2> of_queries, of_keys, of_values;
    Mbarrier turns[2];
  };
  LARGE_SHARED(Memory, memory, SharedBytes);
  if (thread_index() == 0) {
    memory.of_queries.set_up(1, kOwningWaves);
    memory.of_keys.set_up(1, kOwningWaves);
    memory.of_values.set_up(1, kOwningWaves);
    for (Mbarrier& turn : memory.turns) mbarrier_init(&turn, kWavesInWarpgroup);
  }
  Ring queries(memory.queries, memory.of_queries);
  Ring keys(memory.keys, memory.of_keys);
  Ring values(memory.values, memory.of_values);

  // Queries that see no key still take one step, all of which is hidden.
  const auto start_copies = [&]() INLINED {
    _Pragma("nounroll") for (unsigned round = 0; call.move_to(round); ++round) {
      const W wave(call);
      const auto load_into = [&](auto& ring, unsigned bytes, int map, int position, int head) INLINED {
        ring.load(bytes, [&](auto& tile, Mbarrier* landed)
                             INLINED { tile.load(call.maps + map, wave.operands.batch, position, head, landed); });
      };
      load_into(queries, sizeof(memory.queries[0]), 0, wave.group_column, wave.head);
      _Pragma("nounroll") for (int step = 0; step < max(wave.steps, 1); ++step) {
        load_into(keys, sizeof(memory.keys[0]), 1, wave.row_of(step), wave.head / A.group_size());
        load_into(values, sizeof(memory.values[0]), 2, wave.row_of(step), wave.head / A.group_size());
      }
    }
  };
  const auto own = [&](unsigned own_wave) INLINED {
    const unsigned warpgroup = own_wave / kWavesInWarpgroup;
    Turns<TakesTurns> turns{memory.turns, warpgroup};
    _Pragma("nounroll") for (unsigned round = 0; call.move_to(round); ++round) {
      const W wave(call);
      const auto& own_queries = queries.take();
      RunningSoftmax softmax{wave.operands.scale_size() * kLog2E};
      float sums[kPaddedSize<A.v> / 2] = {};
      U<4> weights[kRows / 16];
      const HeadTile<A.v, kRows>* weighted = nullptr;
      const auto take_step = [&]<bool IsFirst>(int step) INLINED {
        float scores[kRows / 2];
        const auto& tile = keys.take();
        turns.take([&]() INLINED {
          start_scores<T>(scores, own_queries, warpgroup, tile);
          if constexpr (!IsFirst) start_weighted<T>(sums, weights, *weighted);
        });
        wgmma_wait<IsFirst ? 0 : 1>();
        pin(scores);
        keys.release();
        UNROLL
        for (int i = 0; A.negates && i < kRows / 2; ++i) scores[i] = -scores[i];
        wave.hide(scores, wave.row_of(step), -kInfinity);
        F<2> shrink = 1;
        const bool shrinks = softmax.weigh<W>(scores, shrink);
        pin(scores);
        // The branch of this wait also keeps ptxas from moving the next one above the exponentials.
        weighted = &values.take();
        if constexpr (!IsFirst) {
          wgmma_wait<0>();
          pin(sums);
          pin(weights);
          values.template release<1>();
          if (shrinks) {
            UNROLL
            for (int i = 0; i < kPaddedSize<A.v> / 2; ++i) sums[i] *= shrink[i / 2 % 2];
          }
        }
        round_weights<T>(weights, scores);
      };
      take_step.template operator()<true>(0);
      _Pragma("nounroll") for (int step = 1; step < wave.steps; ++step) take_step.template operator()<false>(step);
      start_weighted<T>(sums, weights, *weighted);
      queries.release();

      F<2> factors;
      UNROLL
      for (int i = 0; i < 2; ++i) {
        const float total = W::template over_column<Sum>(softmax.totals[i]);
        const bool sees_none = (A.has_documents || W::kRaggedColumns) && total == 0;
        factors[i] = sees_none ? 0 : 1 / total;
        if (wave.has_column(i) && lane_index() % 4 == 0) {
          wave.operands.log_sum(wave.column(i), wave.head) =
              sees_none ? kNoKeys : softmax.maxima[i] / kLog2E + logarithm(F<1>(total))[0];
        }
      }
      wgmma_wait<0>();
      pin(sums);
      values.release();
      wave.template finish<A.out()>(wave.operands.whole(3), sums, factors, memory.slabs[own_wave], NoRowEpilogue{});
    }
  };
  share_out_jobs(own, start_copies);
}
