#pragma once

// Flash attention, forward. With scores s_j = scale * q . k_j, and for any number m,
//
//   out = (sum of exp(s_j - m) v_j) / total,    total = sum of exp(s_j - m),    log_sum = m + log(total).
//
// So a wave can take its queries past the keys a tile at a time, and keep only those two sums. m has to stay near the
// largest score so far, lest exp overflow, and when it rises by d both sums shrink by exp(-d). All of this is done in
// base 2, which is what the hardware has.

#include "common/attention_tiles.h"

template <class T, Attention A, AttentionTile Shape>
INLINE void attention(const Call& call) {
  using W = AttentionWave<T, A, Shape, Owned::queries>;
  using KeyLoader = typename W::template RowLoader<A.k>;
  using ValueLoader = typename W::template WeightedLoader<A.v>;
  // m may lag by this power of two, which spares nearly every step the rescaling of the result.
  constexpr float kLag = 8;
  struct Memory {
    typename KeyLoader::Target keys[Shape.stages];
    typename ValueLoader::Target values[Shape.stages];
    typename W::Parking parking;
  };
  LARGE_SHARED(Memory, memory, Shape.shared_bytes);
  const W wave(call);
  const auto& operands = wave.operands;
  const float scale = operands.scale_size() * kLog2E;
  const int key_head = wave.head / A.group_size();
  T *keys = operands.k(0, key_head), *values = operands.v(0, key_head);
  const typename W::template Columns<A.q, (Shape.held > 0)> queries(wave, operands.q(0, wave.head), &memory.parking);
  typename W::template Result<A.v.size> result = {};
  F<W::kOwn> maxima = -1e30f, totals = 0;

  const auto raise_maxima = [&](const typename W::Scores& scores) INLINED {
    F<W::kOwn> highest = -kInfinity;
    W::for_each_score([&](int tile, int own, int r)
                          INLINED { highest[own] = __builtin_fmaxf(highest[own], scores[tile][own][r]); });
    highest *= scale;
    if (!any_lane(__builtin_reduce_or(highest > maxima + kLag) != 0)) return;
    UNROLL
    for (int own = 0; own < W::kOwn; ++own) {
      const float raised = max<float>(maxima[own], W::template over_column<Max>(highest[own]));
      const float shrink = fast_exp2(maxima[own] - raised);
      maxima[own] = raised;
      totals[own] *= shrink;
      UNROLL
      for (auto& tile : result) tile[own] *= shrink;
    }
  };
  Pipeline<Shape.stages, Shape.prefetches, KeyLoader::kCopies + ValueLoader::kCopies>::run(
      wave.steps,
      [&](int step, int stage, auto meanwhile) INLINED {
        KeyLoader of_keys;
        ValueLoader of_values;
        of_keys.start_rows(memory.keys[stage], keys, wave.row_to_load(step));
        of_values.start_rows(memory.values[stage], values, wave.row_to_load(step));
        meanwhile();
        of_keys.finish(memory.keys[stage]);
        of_values.finish(memory.values[stage]);
      },
      [&](int step, int stage) INLINED {
        wave.for_each_slice(step, [&](int slice) INLINED {
          typename W::Scores scores = {};
          queries.multiply(memory.keys[stage], slice, scores);
          if constexpr (A.negates) W::for_each_score([&](int tile, int own, int r) { scores[tile][own][r] *= -1; });
          wave.hide(scores, wave.row_of(step) + slice, -kInfinity);
          raise_maxima(scores);
          W::for_each_score([&](int tile, int own, int r) INLINED {
            scores[tile][own][r] = fast_exp2(scores[tile][own][r] * scale - maxima[own]);
            totals[own] += scores[tile][own][r];
          });
          W::template add_weighted<A.v.size>(memory.values[stage], slice, scores, result);
        });
      },
      queries);

  UNROLL
  for (int own = 0; own < W::kOwn; ++own) {
    const float total = W::template over_column<Sum>(totals[own]);
    const bool sees_none = A.has_documents && total == 0;
    wave.template store_column<A.out()>(operands.out(0, wave.head), result, own, sees_none ? 0 : 1 / total);
    if (wave.has_column(own) && W::M::group(lane_index()) == 0) {
      operands.log_sum(wave.column(own), wave.head) =
          sees_none ? kNoKeys : maxima[own] / kLog2E + logarithm(F<1>(total))[0];
    }
  }
}
