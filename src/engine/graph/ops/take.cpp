#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct TakeRules final : RulesOf<ops::Take> {
  using RulesOf::RulesOf;

  bool fits() const override {
    return keeps_type(2) && in(0).rank() > 0 && in(1).dtype == DType::i32 &&
           node.shape == rows_selected(in(1).shape, in(0).shape);
  }

  Label label(size_t input, int axis) const override {
    return input == 1 ? axis : only_if(axis > 0, node.rank() - in(0).rank() + axis);
  }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    backward.give(node, 0,
                  [&] { return scatter({.table = state_behind(operand(0))}, operand(1), dy, dims_of(operand(0))); });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    const int64_t width = std::ssize(x[0]->values) / x[0]->shape[0];
    for (int64_t i = 0; i < std::ssize(out.values); ++i) {
      const auto id = static_cast<int64_t>(x[1]->values[i / width]);
      if (id >= 0 && id < x[0]->shape[0]) out.values[i] = x[0]->values[id * width + i % width];
    }
  }
};

}  // namespace

SCORIA_RULES(Take, TakeRules)

Tensor as_ids(Tensor ids, const char* operation) {
  if (ids.dtype() == DType::i32) return ids;
  if (ids.dtype() != DType::i64) reject("{}: ids must be integers, not {}", operation, name_of(ids.dtype()));
  return clamp(ids, -1, INT32_MAX).to(DType::i32);
}

Dims rows_selected(Dims ids, const Dims& table) {
  ids.insert(ids.end(), table.begin() + 1, table.end());
  return ids;
}

Tensor slices_at(Tensor x, int axis, Tensor ids) {
  return with_axis_moved(embedding(ids, with_axis_moved(x, axis, 0)), 0, axis);
}

Tensor embedding(Tensor ids, Tensor table, Site site) {
  const At at(site);
  if (table.dim() == 0) reject("embedding: the table is a scalar");
  return add_node(ops::Take{}, table.dtype(), rows_selected(dims_of(ids), dims_of(table)),
                  {table, as_ids(ids, "embedding")});
}

}  // namespace scoria
