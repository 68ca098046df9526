#pragma once

// What the launches of attention's backward pass leave for each other: first each query's offsets, and then the
// gradient of the scores, if that is stored. attention_backward.h derives both.

#include "common/attention_tiles.h"

// The gradient of the scores is stored in square blocks with this edge, and the offsets are padded to it.
constexpr int kScoreBlock = 64;

template <Attention A>
struct QueryOffsets {
  static constexpr long kPadded = ceil_div(A.queries, kScoreBlock) * kScoreBlock;
  static constexpr long kHeadFloats = 2 * kPadded, kFloats = kHeadFloats * A.heads * A.batch;
  float* of_scores;     // -log_sum, in base 2.
  float* of_d_weights;  // -delta.

  INLINE QueryOffsets(const auto& operands, int head)
      : of_scores(operands.scratch() + (operands.batch * A.heads + head) * kHeadFloats),
        of_d_weights(of_scores + kPadded) {}
};

// A block is [keys, queries], row-major. Only those that the causal mask and the window leave anything of have a place,
// by block of keys and then by block of queries.
template <class T, Attention A>
struct ScoreBlocks {
  using Element = typename Unit<T>::Element;
  static constexpr int kQueryBlocks = ceil_div(A.queries, kScoreBlock), kKeyBlocks = ceil_div(A.keys, kScoreBlock);
  // Key block i meets the query blocks from i + kFirst up to i + kEnd, as far as those exist.
  static constexpr int kFirst = max<int>(-ceil_div(max(-A.nearest, 0), kScoreBlock), -kKeyBlocks);
  static constexpr int kEnd =
      min((A.farthest + kKeyBlocks * kScoreBlock + kScoreBlock - 1) / kScoreBlock - kKeyBlocks + 1, kQueryBlocks);
  static_assert(A.nearest <= 0);

  static constexpr int count() { return before(kKeyBlocks); }
  static constexpr long head_elements() { return long{count()} * kScoreBlock * kScoreBlock; }
  static INLINE Element* of_head(const AttentionOperands<T, A>& operands, int head) {
    return reinterpret_cast<Element*>(operands.scratch() + QueryOffsets<A>::kFloats) +
           (operands.batch * A.heads + head) * head_elements();
  }

  static INLINE bool has(unsigned key, unsigned query) {
    const int i = key / kScoreBlock, j = query / kScoreBlock;
    return i < kKeyBlocks && j < kQueryBlocks && j - i >= kFirst && j - i < kEnd;
  }
  // Within the head.
  static INLINE long offset(unsigned key, unsigned query) {
    const int i = key / kScoreBlock, j = query / kScoreBlock;
    const long block = before(i) - clamped(i + kFirst) + j;
    return block * kScoreBlock * kScoreBlock + (key % kScoreBlock * kScoreBlock + query % kScoreBlock);
  }

 private:
  static constexpr int clamped(int j) { return min(max(j, 0), kQueryBlocks); }
  // Of clamped(j) over all j below n.
  static constexpr int sum_below(int n) {
    return clamped(n) * (clamped(n) - 1) / 2 + (max(n, kQueryBlocks) - kQueryBlocks) * kQueryBlocks;
  }
  static constexpr int before(int i) { return sum_below(i + kEnd) - sum_below(kEnd) - sum_below(i + kFirst); }
};
