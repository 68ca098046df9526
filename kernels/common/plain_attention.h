#pragma once

// Attention as defined, against which the others are checked. It also serves heads too large for them. A wave takes one
// position of one head, and its lanes share out the channels.

#include "common/attention_operands.h"
#include "common/teams.h"

template <class T, int Size>
struct Channels {
  static constexpr int kCount = ceil_div(Size, kWave);
  float x[kCount] = {};

  static INLINE bool has(int i) { return i * kWave + lane_index() < Size; }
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
  using Key = Channels<T, A.k.size>;
  using Value = Channels<T, A.v.size>;
  const AttentionOperands<T, A> operands{call, call.group / A.queries / A.heads};
  const int query = call.group % A.queries, head = call.group / A.queries % A.heads, key_head = head / A.group_size();
  const Key q = Key::from(operands.q(query, head));
  Value result;
  float largest = -1e30f, total = 0;
  for (int key = at_least_zero(max(query - A.farthest, operands.first_key(query)));
       key <= min(query - A.nearest, A.keys - 1); ++key) {
    const float score = operands.scale() * q.dot(Key::from(operands.k(key, key_head)));
    const float raised = max(largest, score), shrink = exponential(largest - raised);
    const float weight = exponential(score - raised);
    result.add(shrink, weight, Value::from(operands.v(key, key_head)));
    total = shrink * total + weight;
    largest = raised;
  }
  result.put(operands.out(query, head), total == 0 ? 0 : 1 / total);
  if (lane_index() == 0) operands.log_sum(query, head) = total == 0 ? kNoKeys : largest + logarithm(F<1>(total))[0];
}

// The first workgroups take a query each, and the rest a key.
template <class T, Attention A>
INLINE void plain_attention_backward(const Call& call) {
  using Key = Channels<T, A.k.size>;
  using Value = Channels<T, A.v.size>;
  using Operands = AttentionOperands<T, A>;
  constexpr unsigned kOfQueries = A.batch * A.heads * A.queries;
  Key d_q, d_k;
  Value d_v;
  const auto add_pair = [&](const Operands& operands, int head, int query, int key) INLINED {
    const Key q = Key::from(operands.q(query, head)), k = Key::from(operands.k(key, head / A.group_size()));
    const Value v = Value::from(operands.v(key, head / A.group_size()));
    const Value out = Value::from(operands.out(query, head)), d_out = Value::from(operands.d_out(query, head));
    const float weight = exponential(operands.scale() * q.dot(k) - operands.log_sum(query, head));
    const float d_score = weight * (d_out.dot(v) - d_out.dot(out) + operands.d_log_sum(query, head));
    d_q.add(1, d_score, k);
    d_k.add(1, d_score, q);
    d_v.add(1, weight, d_out);
  };
  if (call.group < kOfQueries) {
    const Operands operands{call, call.group / A.queries / A.heads};
    const int query = call.group % A.queries, head = call.group / A.queries % A.heads;
    for (int key = at_least_zero(max(query - A.farthest, operands.first_key(query)));
         key <= min(query - A.nearest, A.keys - 1); ++key)
      add_pair(operands, head, query, key);
    return d_q.put(operands.d_q(query, head), operands.scale());
  }
  const unsigned group = call.group - kOfQueries;
  const Operands operands{call, group / A.keys / A.key_heads};
  const int key = group % A.keys, key_head = group / A.keys % A.key_heads;
  const int last = min(min(key + A.farthest, A.queries - 1), operands.last_query(key));
  for (int head = key_head * A.group_size(); head < (key_head + 1) * A.group_size(); ++head) {
    for (int query = at_least_zero(key + A.nearest); query <= last; ++query) add_pair(operands, head, query, key);
  }
  d_k.put(operands.d_k(key, key_head), operands.scale());
  d_v.put(operands.d_v(key, key_head), 1);
}
