#pragma once

// What the host tells attention's kernels, and where their operands lie. src/engine/compiler/library_ops.h defines the
// operation.

#include "common/call.h"

// Element (b, t, h, d) is at b * batch + t * position + h * head + d, for d below `size`.
struct Heads {
  long batch, position, head;
  int size;
  int vector;  // As for Source.

  static constexpr Heads dense(long positions, long heads, int size) {
    return {positions * heads * size, heads * size, size, size, min(size & -size, 8)};
  }
  template <class T>
  INLINE T* at(T* first, long b, long t, long h) const {
    return first + b * batch + t * position + h * head;
  }
};

struct Attention {
  int batch, queries, keys, heads, key_heads;
  int nearest, farthest;  // Query i sees key j if i - j lies between these.
  bool negates;           // The scale is negative. The table holds its size.
  bool is_backward, has_d_log_sum, has_documents;
  Heads q, k, v, d_out;
  int epilogue_operands = 0;  // They follow attention's own in the table.

  constexpr int group_size() const { return heads / key_heads; }  // Query heads that share a key head.
  constexpr Heads out() const { return Heads::dense(queries, heads, v.size); }
  constexpr Heads d_q() const { return Heads::dense(queries, heads, q.size); }
  constexpr Heads d_k() const { return Heads::dense(keys, key_heads, k.size); }
  constexpr Heads d_v() const { return Heads::dense(keys, key_heads, v.size); }
};

// The log_sum of a query that sees no key.
constexpr float kNoKeys = -1e30f;

// The entries of the gradients.
constexpr int kDq = 6, kDk = 7, kDv = 8;

// The table's entries, for one row of the batch. Each tensor is given at a position and a head.
template <class T, Attention A>
struct AttentionOperands {
  static constexpr int kScratch = A.is_backward ? 9 : 5, kBounds = kScratch + (A.has_d_log_sum ? 2 : 1);
  const Call& call;
  long batch;

  INLINE T* q(int query, int head) const { return in<A.q>(0, query, head); }
  INLINE T* k(int key, int key_head) const { return in<A.k>(1, key, key_head); }
  INLINE T* v(int key, int key_head) const { return in<A.v>(2, key, key_head); }
  INLINE T* out(int query, int head) const { return in<A.out()>(3, query, head); }
  INLINE float& log_sum(int query, int head) const { return of_query(4, query, head); }
  INLINE T* d_out(int query, int head) const { return in<A.d_out>(5, query, head); }
  INLINE T* d_q(int query, int head) const { return in<A.d_q()>(kDq, query, head); }
  INLINE T* d_k(int key, int key_head) const { return in<A.d_k()>(kDk, key, key_head); }
  INLINE T* d_v(int key, int key_head) const { return in<A.d_v()>(kDv, key, key_head); }
  INLINE T* whole(int entry) const { return call.operand<T>(entry); }
  INLINE float* scratch() const { return call.operand<float>(kScratch); }
  INLINE float d_log_sum(int query, int head) const {
    if constexpr (A.has_d_log_sum) return of_query(kScratch + 1, query, head);
    return 0;
  }
  INLINE int first_key(int query) const {
    if constexpr (A.has_documents) return call.operand<int>(kBounds)[batch * A.queries + query];
    return 0;
  }
  INLINE int last_query(int key) const {
    if constexpr (A.has_documents) return call.operand<int>(kBounds + 1)[batch * A.keys + key];
    return A.queries - 1;
  }
  INLINE float scale_size() const { return call.real(kBounds + (A.has_documents ? 2 : 0) + A.epilogue_operands); }
  INLINE float scale() const { return A.negates ? -scale_size() : scale_size(); }

 private:
  template <Heads H>
  INLINE T* in(int entry, int position, int head) const {
    return H.at(call.operand<T>(entry), batch, position, head);
  }
  INLINE float& of_query(int entry, int query, int head) const {
    return call.operand<float>(entry)[(batch * A.heads + head) * A.queries + query];
  }
};

// Hiding the subtraction keeps this out of the vector unit, whose saturating form AMD's emulator gets wrong.
INLINE int at_least_zero(int x) { return max(uniform(x), 0); }
