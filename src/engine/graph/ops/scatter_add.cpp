#include <algorithm>
#include <cmath>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct ScatterAddRules final : RulesOf<ops::ScatterAdd> {
  using RulesOf::RulesOf;

  bool fits() const override {
    return takes(2) && op.op <= ReduceOp::max && node.dtype == DType::f32 && node.rank() > 0 &&
           in(0).dtype == DType::i32 && has(in(1), DType::f32, rows_selected(in(0).shape, node.shape));
  }

  Label label(size_t input, int axis) const override {
    if (input == 1 && axis >= in(0).rank()) return only_if(node.addend() == kNoNode, node.rank() - in(1).rank() + axis);
    return only_if(axis < in(0).rank() && op.op == ReduceOp::sum, -1 - axis);
  }

  void differentiate(Backward& backward, Tensor y, Tensor dy) const override {
    backward.give(node, 1, [&] {
      const Tensor ids = operand(0);
      if (op.op == ReduceOp::sum) return embedding(ids, dy);
      // Equal rows share the gradient, as in amax.
      const Tensor is_largest = operand(1) == embedding(ids, y);
      return where(is_largest, embedding(ids, dy / scatter({}, ids, is_largest.to(DType::f32), node.shape)), 0);
    });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    if (op.op == ReduceOp::max && node.addend() == kNoNode) std::ranges::fill(out.values, -INFINITY);
    const auto combine = scalar_op(op.op == ReduceOp::max ? ScalarOp::maximum : ScalarOp::add).reference;
    const int64_t width = std::ssize(out.values) / out.shape[0];
    for (int64_t i = 0; i < std::ssize(x[1]->values); ++i) {
      const auto id = static_cast<int64_t>(x[0]->values[i / width]);
      if (id < 0 || id >= out.shape[0]) continue;
      double& entry = out.values[id * width + i % width];
      entry = combine(entry, x[1]->values[i], 0);
    }
  }
};

}  // namespace

SCORIA_RULES(ScatterAdd, ScatterAddRules)

Tensor scatter(ops::ScatterAdd op, Tensor ids, Tensor rows, const Dims& table) {
  return add_node(op, DType::f32, table, {ids, rows.to(DType::f32)});
}

Tensor index_add(Tensor table, Tensor ids, Tensor rows, Site site) {
  const At at(site);
  if (table.dim() == 0) reject("index_add: the table is a scalar");
  if (const Dims needed = rows_selected(dims_of(ids), dims_of(table)); dims_of(rows) != needed) {
    reject("index_add: the rows are {}, but the ids and the table need {}", to_string(dims_of(rows)),
           to_string(needed));
  }
  return table + scatter({.table = state_behind(table)}, as_ids(ids, "index_add"), rows, dims_of(table));
}

}  // namespace scoria
