#pragma once

// What both directions of attention share.

#include <algorithm>
#include <cmath>

#include "engine/device/cpu/kernels.h"

namespace scoria::cpu {

struct Interval {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  Interval within(Interval outer) const {
    const int64_t first = std::clamp(begin, outer.begin, outer.end);
    return {first, std::clamp(end, first, outer.end)};
  }
  Interval relative_to(int64_t origin) const { return {begin - origin, end - origin}; }
  Interval aligned(int64_t unit) const { return {begin / unit * unit, round_up(end, unit)}; }
};

// Who sees whom, in one row of the batch.
class Mask {
 public:
  // Leaves documents out.
  explicit Mask(const AttentionOp& op) : op_(&op) {}
  // `bounds` are the last two operands.
  Mask(const AttentionOp& op, void* const* bounds, int64_t batch) : op_(&op) {
    if (!op.has_documents) return;
    first_keys_ = static_cast<const int32_t*>(bounds[0]) + batch * op.queries;
    last_queries_ = static_cast<const int32_t*>(bounds[1]) + batch * op.keys;
  }

  // By any of the queries.
  Interval keys_seen(Interval queries) const {
    Interval keys{0, op_->causal ? queries.end + shift() : op_->keys};
    if (op_->window >= 0) keys.begin = queries.begin + shift() - op_->window;
    if (first_keys_ != nullptr) keys.begin = std::max<int64_t>(keys.begin, first_keys_[queries.begin]);
    return keys.within({0, op_->keys});
  }

  // Any of the keys.
  Interval queries_seeing(Interval keys) const {
    Interval queries{op_->causal ? keys.begin - shift() : 0, op_->queries};
    if (op_->window >= 0) queries.end = keys.end - shift() + op_->window;
    if (last_queries_ != nullptr) queries.end = std::min<int64_t>(queries.end, last_queries_[keys.end - 1] + 1);
    return queries.within({0, op_->queries});
  }

 private:
  int64_t shift() const { return op_->keys - op_->queries; }

  const AttentionOp* op_;
  const int32_t *first_keys_ = nullptr, *last_queries_ = nullptr;
};

// Gives the scores of `computed` that lie outside `visible` no weight.
inline void mask_scores(const AttentionOp& op, float* scores, Interval computed, Interval visible) {
  const float never = -std::copysign(INFINITY, op.scale);
  visible = visible.within(computed);
  std::fill(scores + computed.begin, scores + visible.begin, never);
  std::fill(scores + visible.end, scores + computed.end, never);
}

// One head, with positions as the lines.
inline Lines head_of(const AttentionOp& op, const void* data, const HeadsLayout& layout, int64_t batch, int64_t head) {
  const int64_t offset = batch * layout.batch + head * layout.head;
  return {static_cast<const char*>(data) + offset * size_of(op.dtype), op.dtype, layout.position, 1};
}

inline Lines transposed(const Lines& x) { return {x.data, x.dtype, x.depth_stride, x.line_stride}; }

// A row of a dense result [batch, positions, heads, size].
inline void* result_row(const AttentionOp& op, void* data, bool of_keys, int64_t size, int64_t batch, int64_t position,
                        int64_t head) {
  const int64_t row =
      (batch * (of_keys ? op.keys : op.queries) + position) * (of_keys ? op.key_heads : op.heads) + head;
  return static_cast<char*>(data) + row * size * size_of(op.dtype);
}

// Positions as rows of words, for use as a left operand.
struct WordRows {
  const Word* first;
  int64_t stride;

  WordRows from(int64_t row) const { return {first + row * stride, stride}; }
};

// f32 is read where it lies, and bf16 is copied to `room`.
inline WordRows load_rows(const AttentionOp& op, const Simd& simd, const Lines& head, int64_t size, Interval positions,
                          Word* room) {
  if (op.dtype == DType::f32) return {static_cast<const Word*>(head.from(positions.begin, 0).data), head.line_stride};
  const int64_t steps = simd.steps(size);
  for (int64_t row = 0; row < positions.size(); ++row) {
    room[(row + 1) * steps - 1] = 0;  // An odd head size leaves half a word.
    simd.convert(head.from(positions.begin + row, 0).data, op.dtype, room + row * steps, simd.format, size);
  }
  return {room, steps};
}

// scores[rows, columns] = the rows times those columns of a packed tile of keys or values.
inline void multiply_by_tile(const AttentionOp& op, const Simd& simd, WordRows rows, int64_t count, int64_t size,
                             const Word* tile, Interval columns, float* scores, int64_t scores_row) {
  const int64_t steps = simd.steps(size);
  simd.multiply({count, columns.size(), steps, rows.first, rows.stride, 1, tile + columns.begin * steps,
                 steps * simd.columns, nullptr, 0, scores + columns.begin, scores_row, DType::f32,
                 op.dtype == DType::f32});
}

// sums[rows, width] += left[rows, part] right[part, width]. `right` was packed with the depth `depth`.
// The width is of whole panels.
inline void add_product(const Simd& simd, int64_t rows, int64_t width, const Word* left, int64_t left_row,
                        int64_t left_step, const Word* right, int64_t depth, Interval part, float* sums) {
  const int64_t first = part.begin / simd.per_word();
  simd.multiply({rows, width, simd.steps(part.end) - first, left + first * left_step, left_row, left_step,
                 right + first * simd.columns, simd.steps(depth) * simd.columns, sums, width, sums, width});
}

}  // namespace scoria::cpu
