// A product whose matrix is chosen row by row. It is recorded with the rows in their own order, so that the batch and
// the positions can be cut as through any other layer. engine/compiler/expert_rows.cpp sorts them afterwards.
#include <algorithm>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

// Adds one row's share.
void multiply_row(const Arrays& x, int64_t row, int64_t expert, bool sums_rows, Array& out) {
  const int64_t k = x[0]->shape.back(), n = out.shape.back();
  for (int64_t p = 0; p < k; ++p) {
    const int64_t of_row = row * n, of_matrix = (expert * k + p) * n;
    const double* from = &x[1]->values[sums_rows ? of_row : of_matrix];
    double* to = &out.values[sums_rows ? of_matrix : of_row];
    for (int64_t j = 0; j < n; ++j) to[j] += x[0]->values[row * k + p] * from[j];
  }
}

Dims with_channels(Dims rows, int64_t channels) {
  rows.push_back(channels);
  return rows;
}

Tensor sum_by_expert(Tensor x, Tensor y, Tensor ids, int64_t experts) {
  return add_node(ops::ExpertMatmul{.sums_rows = true}, DType::f32, {experts, x.size(-1), y.size(-1)}, {x, y, ids});
}

struct ExpertMatmulRules final : RulesOf<ops::ExpertMatmul> {
  using RulesOf::RulesOf;

  bool fits() const override {
    if (!takes(3) || op.owners != RankGroup() || in(2).dtype != DType::i32 || in(2).rank() == 0) return false;
    const Node &matrices = op.sums_rows ? node : in(1), &outputs = op.sums_rows ? in(1) : node;
    return matrices.dtype == DType::f32 && matrices.rank() == 3 && in(2).elements() <= INT32_MAX &&
           has(in(0), DType::f32, with_channels(in(2).shape, matrices.shape[1])) &&
           has(outputs, DType::f32, with_channels(in(2).shape, matrices.shape[2]));
  }

  Label label(size_t input, int axis) const override {
    const int rows = in(2).rank();
    if (op.sums_rows) return axis < rows ? -1 - axis : 1 + static_cast<int>(input);
    if (input == 1) return only_if(axis > 0, axis == 1 ? -1 : rows);
    return axis < rows ? axis : -1;
  }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    const Tensor x = operand(0), other = operand(1), ids = operand(2);
    if (op.sums_rows) {
      backward.give(node, 0, [&] { return multiply_by_experts(other, dy.t(), ids); });
      backward.give(node, 1, [&] { return multiply_by_experts(x, dy, ids); });
      return;
    }
    // As for a matmul, a transposed weight's gradient is made in the weight's own layout.
    const bool is_transposed = in(1).is<ops::Permute>();
    backward.give_factor(node, 1, [&] {
      return is_transposed ? sum_by_expert(dy, x, ids, other.size(0)).t() : sum_by_expert(x, dy, ids, other.size(0));
    });
    backward.give_factor(node, 0, [&] { return multiply_by_experts(dy, other.t(), ids); });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    const int64_t last = (op.sums_rows ? out : *x[1]).shape[0] - 1;
    for (int64_t row = 0; row < std::ssize(x[2]->values); ++row)
      multiply_row(x, row, std::clamp<int64_t>(static_cast<int64_t>(x[2]->values[row]), 0, last), op.sums_rows, out);
  }
};

// It comes after recording, differentiation and cutting.
struct GroupedMatmulRules final : RulesOf<ops::GroupedMatmul> {
  using RulesOf::RulesOf;

  bool fits() const override { return false; }

  Label label(size_t /*input*/, int /*axis*/) const override { return std::nullopt; }

  void differentiate(Backward& /*backward*/, Tensor /*y*/, Tensor /*dy*/) const override {
    fail("internal error: a grouped matmul has no gradient");
  }

  void evaluate(const Arrays& x, Array& out) const override {
    for (int64_t row = 0, expert = 0; const double end : x[2]->values) {
      for (; row < static_cast<int64_t>(end); ++row) multiply_row(x, row, expert, op.sums_rows, out);
      ++expert;
    }
  }
};

}  // namespace

SCORIA_RULES(ExpertMatmul, ExpertMatmulRules)
SCORIA_RULES(GroupedMatmul, GroupedMatmulRules)

Tensor multiply_by_experts(Tensor x, Tensor matrices, Tensor ids) {
  return add_node(ops::ExpertMatmul{}, DType::f32, with_channels(dims_of(ids), matrices.size(2)),
                  {x.to(DType::f32), matrices.to(DType::f32), ids});
}

}  // namespace scoria
