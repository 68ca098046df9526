#pragma once

// Flash attention, backward, in two launches so that no two workgroups add to one result: d_q, then d_k and d_v.
// Entries of the table: q, k, v, out, log_sum, d_out, d_q, d_k, d_v, scratch, and what Trailing reads.

#include "common/attention_walk.h"

// What the first launch leaves for the second, for each query of one head. Both lists are padded to whole tiles.
template <Attention A>
struct QueryNotes {
  static constexpr int kPadded = ceil_div(A.queries, 256) * 256;
  float* log2_sums;
  float* means;  // Of d_out . v, under the query's weights.

  INLINE QueryNotes(const Call& call, long batch, long head)
      : log2_sums(call.operand<float>(9) + (batch * A.heads + head) * 2 * kPadded), means(log2_sums + kPadded) {}
};

template <class T, Attention A, AttentionTile Shape>
INLINE void attention_query_gradient(const Call& call) {
  using W = Walk<T, A, Shape, false>;
  struct Memory {
    typename W::RowTile keys, values;
    typename W::TurnedTile turned_keys;
  };
  SHARED(Memory, memory);
  const Trailing<A, 9> entries{call};
  const W walk(call.group, entries);
  const float scale = entries.scale();
  const int key_head = walk.head / (A.heads / A.key_heads);
  T* keys = A.k.at(call.operand<T>(1), walk.batch, 0, key_head);
  T* values = A.v.at(call.operand<T>(2), walk.batch, 0, key_head);

  const QueryNotes<A> notes(call, walk.batch, walk.head);
  F<W::kOwn> log2_sums, means;
  UNROLL
  for (int own = 0; own < W::kOwn; ++own) {
    constexpr int kRun = least(A.d_out.vector, A.dense_q.vector);
    const int query = least(walk.column(own), A.queries - 1), group = W::M::group(lane_index());
    T* out = A.dense_q.at(call.operand<T>(3), walk.batch, query, walk.head);
    T* d_out = A.d_out.at(call.operand<T>(5), walk.batch, query, walk.head);
    Sum<float, kRun> products;
    _Pragma("unroll 4") for (int first = 0; first < A.size; first += W::kGroups * kRun) {
      const int d = first + group * kRun;
      if (d < A.size) products.add(load<kRun, kRun>(out + d) * load<kRun, kRun>(d_out + d));
    }
    Sum<float, 1> mean;
    products.add_to(mean);
    means[own] = W::template over_column<Sum>(mean.value[0]);
    log2_sums[own] = call.operand<float>(4)[(long{walk.batch} * A.heads + walk.head) * A.queries + query] * kLog2E;
    if (group != 0) continue;
    notes.log2_sums[walk.column(own)] = log2_sums[own];
    notes.means[walk.column(own)] = means[own];
  }

  const typename W::template Columns<A.q, (Shape.held > 0)> queries(walk, call.operand<T>(0));
  const typename W::template Columns<A.d_out, (Shape.held > 1)> d_outs(walk, call.operand<T>(5));
  typename W::template Rows<A.k> next_keys;
  typename W::template Rows<A.v> next_values;
  typename W::template Turned<A.k> next_turned_keys;
  typename W::Result result = {};
  run_steps(
      walk.steps,
      [&](int step) INLINED {
        const int row = walk.first_row + step * Shape.rows;
        next_keys.fetch(keys + row * A.k.position, A.keys - row, A.size);
        next_values.fetch(values + row * A.v.position, A.keys - row, A.size);
        next_turned_keys.fetch(keys + row * A.k.position, A.size, A.keys - row);
      },
      [&]() INLINED {
        next_keys.deliver(memory.keys);
        next_values.deliver(memory.values);
        next_turned_keys.deliver(memory.turned_keys);
      },
      [&](int step) INLINED {
        const int row = walk.first_row + step * Shape.rows;
        walk.for_each_slice(row, [&](int slice) INLINED {
          typename W::Scores scores = {}, slopes = {};
          queries.multiply(memory.keys, slice, scores);
          d_outs.multiply(memory.values, slice, slopes);
          W::for_each_score([&](int tile, int own, int r) INLINED {
            const float weight = fast_exp2(scores[tile][own][r] * (scale * kLog2E) - log2_sums[own]);
            slopes[tile][own][r] = weight * (slopes[tile][own][r] - means[own]);
          });
          walk.hide(slopes, row + slice, 0);
          W::add_weighted(memory.turned_keys, slice, slopes, result);
        });
      });
  UNROLL
  for (int own = 0; own < W::kOwn; ++own) walk.store_column(call.operand<T>(6), result, own, scale);
}

template <class W, int Rows, bool Both>
struct KeyGradientMemory {
  typename W::RowTile queries, d_outs;
  typename W::TurnedTile turned[Both ? 2 : 1];
  alignas(16) float log2_sums[Rows], means[Rows];
};

template <class T, Attention A, AttentionTile Shape, bool OfKeys, bool OfValues, class Memory>
INLINE void key_gradients(const Call& call, unsigned group, Memory& memory) {
  using W = Walk<T, A, Shape, true>;
  constexpr int kSharing = A.heads / A.key_heads, kRun = W::M::kRows;
  const Trailing<A, 9> entries{call};
  const W walk(group, entries);
  const float scale = entries.scale();
  const typename W::template Columns<A.k, (Shape.held > 0)> keys(walk, call.operand<T>(1));
  const typename W::template Columns<A.v, (Shape.held > 1 && OfKeys)> values(walk, call.operand<T>(2));
  typename W::template Rows<A.q> next_queries;
  typename W::template Rows<A.d_out> next_d_outs;
  typename W::template Turned<A.q> next_turned_queries;
  typename W::template Turned<A.d_out> next_turned_d_outs;
  float next_log2_sum, next_mean;
  auto &turned_queries = memory.turned[0], &turned_d_outs = memory.turned[OfKeys && OfValues ? 1 : 0];
  typename W::Result d_keys = {}, d_values = {};
  const auto row_of = [&](unsigned step) -> int { return walk.first_row + step / kSharing * Shape.rows; };
  const auto head_of = [&](unsigned step) -> int { return walk.head * kSharing + step % kSharing; };
  run_steps(
      walk.steps * kSharing,
      [&](int step) INLINED {
        const int left = A.queries - row_of(step);
        T* queries = A.q.at(call.operand<T>(0), walk.batch, row_of(step), head_of(step));
        T* d_outs = A.d_out.at(call.operand<T>(5), walk.batch, row_of(step), head_of(step));
        const QueryNotes<A> notes(call, walk.batch, head_of(step));
        next_log2_sum = (notes.log2_sums + row_of(step))[thread_index() % Shape.rows];
        if constexpr (OfKeys) next_mean = (notes.means + row_of(step))[thread_index() % Shape.rows];
        next_queries.fetch(queries, left, A.size);
        if constexpr (OfKeys) next_d_outs.fetch(d_outs, left, A.size);
        if constexpr (OfKeys) next_turned_queries.fetch(queries, A.size, left);
        if constexpr (OfValues) next_turned_d_outs.fetch(d_outs, A.size, left);
      },
      [&]() INLINED {
        if (thread_index() < Shape.rows) memory.log2_sums[thread_index()] = next_log2_sum;
        if (OfKeys && thread_index() < Shape.rows) memory.means[thread_index()] = next_mean;
        next_queries.deliver(memory.queries);
        if constexpr (OfKeys) next_d_outs.deliver(memory.d_outs);
        if constexpr (OfKeys) next_turned_queries.deliver(turned_queries);
        if constexpr (OfValues) next_turned_d_outs.deliver(turned_d_outs);
      },
      [&](int step) INLINED {
        walk.for_each_slice(row_of(step), [&](int slice) INLINED {
          const auto note = [&](float* notes, int tile, int r) -> float {
            return load<kRun, kRun>(notes + slice + W::lane_offset() + W::tile_offset(tile))[r];
          };
          typename W::Scores weights = {}, slopes = {};
          keys.multiply(memory.queries, slice, weights);
          W::for_each_score([&](int tile, int own, int r) INLINED {
            weights[tile][own][r] =
                fast_exp2(weights[tile][own][r] * (scale * kLog2E) - note(memory.log2_sums, tile, r));
          });
          walk.hide(weights, row_of(step) + slice, 0);
          if constexpr (OfValues) W::add_weighted(turned_d_outs, slice, weights, d_values);
          if constexpr (OfKeys) {
            values.multiply(memory.d_outs, slice, slopes);
            W::for_each_score([&](int tile, int own, int r) INLINED {
              slopes[tile][own][r] = weights[tile][own][r] * (slopes[tile][own][r] - note(memory.means, tile, r));
            });
            W::add_weighted(turned_queries, slice, slopes, d_keys);
          }
        });
      });
  UNROLL
  for (int own = 0; own < W::kOwn; ++own) {
    if constexpr (OfKeys) walk.store_column(call.operand<T>(7), d_keys, own, scale);
    if constexpr (OfValues) walk.store_column(call.operand<T>(8), d_values, own, 1);
  }
}

// Where both results do not fit the registers, half of the workgroups take each, at the price of a fifth product.
template <class T, Attention A, AttentionTile Shape, bool Together>
INLINE void attention_key_gradients(const Call& call) {
  using W = Walk<T, A, Shape, true>;
  using Memory = KeyGradientMemory<W, Shape.rows, Together>;
  SHARED(Memory, memory);
  constexpr unsigned kGroups = W::kColumnTiles * A.key_heads * A.batch;
  if constexpr (Together) {
    key_gradients<T, A, Shape, true, true>(call, call.group, memory);
  } else if (call.group < kGroups) {
    key_gradients<T, A, Shape, true, false>(call, call.group, memory);
  } else {
    key_gradients<T, A, Shape, false, true>(call, call.group - kGroups, memory);
  }
}
