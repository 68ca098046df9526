#pragma once

// Attention as defined, against which the others are checked. It also serves heads too large for them. A wave takes one
// position of one head, and its lanes share out the channels.

#include "common/attention_walk.h"

template <class T, Attention A>
struct Channels {
  static constexpr int kCount = ceil_div(A.size, kWave);
  float x[kCount] = {};

  static INLINE bool has(int i) { return i * kWave + lane_index() < A.size; }
  static INLINE Channels from(T* line) {
    Channels result;
    for (int i = 0; i < kCount; ++i) result.x[i] = has(i) ? load<1>(line + i * kWave + lane_index())[0] : 0;
    return result;
  }
  INLINE void put(T* line, float factor) const {
    for (int i = 0; i < kCount; ++i) {
      if (has(i)) store(line + i * kWave + lane_index(), rounded<T>(F<1>(x[i] * factor)));
    }
  }
  INLINE void add(float own_weight, float weight, const Channels& other) {
    for (int i = 0; i < kCount; ++i) x[i] = own_weight * x[i] + weight * other.x[i];
  }
  INLINE float dot(const Channels& other) const {
    Sum<float, 1> total;
    for (int i = 0; i < kCount; ++i) total.add(x[i] * other.x[i]);
    share_in_wave<kWave>(total);
    return total.value[0];
  }
};

INLINE float exponential(float x) { return exponential(F<1>(x))[0]; }

template <class T, Attention A>
INLINE void plain_attention(const Call& call) {
  using Line = Channels<T, A>;
  const int query = call.group % A.queries, head = call.group / A.queries % A.heads,
            batch = call.group / A.queries / A.heads;
  const int key_head = head / (A.heads / A.key_heads);
  const Trailing<A, 5> entries{call};
  const float scale = entries.scale();
  const Line q = Line::from(A.q.at(call.operand<T>(0), batch, query, head));
  Line result;
  float peak = -1e30f, total = 0;
  for (int key = at_least_zero(most(query - A.farthest, entries.first_key(batch, query)));
       key <= least(query - A.nearest, A.keys - 1); ++key) {
    const float score = scale * q.dot(Line::from(A.k.at(call.operand<T>(1), batch, key, key_head)));
    const float raised = most(peak, score), shrink = exponential(peak - raised), weight = exponential(score - raised);
    result.add(shrink, weight, Line::from(A.v.at(call.operand<T>(2), batch, key, key_head)));
    total = shrink * total + weight;
    peak = raised;
  }
  result.put(A.dense_q.at(call.operand<T>(3), batch, query, head), total == 0 ? 0 : 1 / total);
  if (lane_index() == 0) call.operand<float>(4)[call.group] = total == 0 ? kNoKeys : peak + logarithm(F<1>(total))[0];
}

// The first workgroups take a query each, and the rest a key.
template <class T, Attention A>
INLINE void plain_attention_backward(const Call& call) {
  using Line = Channels<T, A>;
  constexpr int kSharing = A.heads / A.key_heads;
  constexpr unsigned kOfQueries = A.batch * A.heads * A.queries;
  const Trailing<A, 9> entries{call};
  const float scale = entries.scale();
  Line d_q, d_k, d_v;
  const auto add_pair = [&](long batch, int head, int query, int key) INLINED {
    const Line q = Line::from(A.q.at(call.operand<T>(0), batch, query, head));
    const Line k = Line::from(A.k.at(call.operand<T>(1), batch, key, head / kSharing));
    const Line v = Line::from(A.v.at(call.operand<T>(2), batch, key, head / kSharing));
    const Line out = Line::from(A.dense_q.at(call.operand<T>(3), batch, query, head));
    const Line d_out = Line::from(A.d_out.at(call.operand<T>(5), batch, query, head));
    const float weight =
        exponential(scale * q.dot(k) - call.operand<float>(4)[(batch * A.heads + head) * A.queries + query]);
    const float slope = weight * (d_out.dot(v) - d_out.dot(out));
    d_q.add(1, slope, k);
    d_k.add(1, slope, q);
    d_v.add(1, weight, d_out);
  };
  if (call.group < kOfQueries) {
    const int query = call.group % A.queries, head = call.group / A.queries % A.heads,
              batch = call.group / A.queries / A.heads;
    for (int key = at_least_zero(most(query - A.farthest, entries.first_key(batch, query)));
         key <= least(query - A.nearest, A.keys - 1); ++key)
      add_pair(batch, head, query, key);
    return d_q.put(A.dense_q.at(call.operand<T>(6), batch, query, head), scale);
  }
  const unsigned group = call.group - kOfQueries;
  const int key = group % A.keys, key_head = group / A.keys % A.key_heads, batch = group / A.keys / A.key_heads;
  const int last = least(least(key + A.farthest, A.queries - 1), entries.last_query(batch, key));
  for (int head = key_head * kSharing; head < (key_head + 1) * kSharing; ++head) {
    for (int query = at_least_zero(key + A.nearest); query <= last; ++query) add_pair(batch, head, query, key);
  }
  d_k.put(A.dense_k.at(call.operand<T>(7), batch, key, key_head), scale);
  d_v.put(A.dense_k.at(call.operand<T>(8), batch, key, key_head), 1);
}
