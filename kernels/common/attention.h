#pragma once

// Flash attention, forward. Entries of the table: q, k, v, out, log_sum, scratch, and what Trailing reads.

#include "common/attention_walk.h"

template <class T, Attention A, AttentionTile Shape>
INLINE void attention(const Call& call) {
  using W = Walk<T, A, Shape, false>;
  // The running maximum may lag by this power of two, which spares nearly every step the rescaling of the result.
  constexpr float kLag = 8;
  struct Memory {
    typename W::RowTile keys;
    typename W::TurnedTile values;
  };
  SHARED(Memory, memory);
  const Trailing<A, 5> entries{call};
  const W walk(call.group, entries);
  const float scale = entries.scale_size() * kLog2E;
  const int key_head = walk.head / (A.heads / A.key_heads);
  T* keys = A.k.at(call.operand<T>(1), walk.batch, 0, key_head);
  T* values = A.v.at(call.operand<T>(2), walk.batch, 0, key_head);
  const typename W::template Columns<A.q, (Shape.held > 0)> queries(walk, call.operand<T>(0));
  typename W::template Rows<A.k> next_keys;
  typename W::template Turned<A.v> next_values;
  typename W::Result result = {};
  F<W::kOwn> peaks = -1e30f, totals = 0;

  const auto raise_peaks = [&](const typename W::Scores& scores) INLINED {
    F<W::kOwn> highest = -kInfinity;
    W::for_each_score([&](int tile, int own, int r)
                          INLINED { highest[own] = __builtin_fmaxf(highest[own], scores[tile][own][r]); });
    highest *= scale;
    if (!any_lane(__builtin_reduce_or(highest > peaks + kLag) != 0)) return;
    UNROLL
    for (int own = 0; own < W::kOwn; ++own) {
      const float peak = most<float>(peaks[own], W::template over_column<Max>(highest[own]));
      const float shrink = fast_exp2(peaks[own] - peak);
      peaks[own] = peak;
      totals[own] *= shrink;
      UNROLL
      for (int t = 0; t < W::kSizeTiles; ++t) result[t][own] *= shrink;
    }
  };
  run_steps(
      walk.steps,
      [&](int step) INLINED {
        const int row = walk.first_row + step * Shape.rows;
        next_keys.fetch(keys + row * A.k.position, A.keys - row, A.size);
        next_values.fetch(values + row * A.v.position, A.size, A.keys - row);
      },
      [&]() INLINED {
        next_keys.deliver(memory.keys);
        next_values.deliver(memory.values);
      },
      [&](int step) INLINED {
        const int row = walk.first_row + step * Shape.rows;
        walk.for_each_slice(row, [&](int slice) INLINED {
          typename W::Scores scores = {};
          queries.multiply(memory.keys, slice, scores);
          if constexpr (A.negates) W::for_each_score([&](int tile, int own, int r) { scores[tile][own][r] *= -1; });
          walk.hide(scores, row + slice, -kInfinity);
          raise_peaks(scores);
          W::for_each_score([&](int tile, int own, int r) INLINED {
            scores[tile][own][r] = fast_exp2(scores[tile][own][r] * scale - peaks[own]);
            totals[own] += scores[tile][own][r];
          });
          W::add_weighted(memory.values, slice, scores, result);
        });
      });

  float* log_sums = call.operand<float>(4) + (long{walk.batch} * A.heads + walk.head) * A.queries;
  UNROLL
  for (int own = 0; own < W::kOwn; ++own) {
    const float total = W::template over_column<Sum>(totals[own]);
    const bool sees_none = A.has_documents && total == 0;
    walk.store_column(call.operand<T>(3), result, own, sees_none ? 0 : 1 / total);
    if (walk.has_column(own) && W::M::group(lane_index()) == 0)
      log_sums[walk.column(own)] = sees_none ? kNoKeys : peaks[own] / kLog2E + logarithm(F<1>(total))[0];
  }
}
