#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct IndexCopyRules final : RulesOf<ops::IndexCopy> {
  using RulesOf::RulesOf;

  bool fits() const override {
    return takes(3) && has(in(2), node.dtype, node.shape) && in(1).dtype == node.dtype &&
           differs_only_on(op.axis, in(1)) && has(in(0), DType::i32, {in(1).shape[op.axis]});
  }

  Label label(size_t input, int axis) const override { return only_if(input > 0 && axis != op.axis, axis); }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    const int axis = static_cast<int>(op.axis);
    const Tensor ids = operand(0);
    backward.give(node, 2, [&] { return copy_at(dy, axis, ids, full(operand(1).shape(), 0.0)); });
    backward.give(node, 1, [&] {
      const Tensor places = arange(ids.numel()), writers = copy_at(full({node.shape[axis]}, 0), 0, ids, places);
      return slices_at(dy, axis, where(embedding(ids, writers) == places, ids, -1));
    });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    for_each_index(x[1]->shape, [&](Dims index) {
      const double value = x[1]->at(index);
      index[op.axis] = static_cast<int64_t>(x[0]->values[index[op.axis]]);
      if (is_below(index[op.axis], out.shape[op.axis])) out.values[out.offset(index)] = value;
    });
  }
};

}  // namespace

SCORIA_RULES(IndexCopy, IndexCopyRules)

Tensor copy_at(Tensor x, int axis, Tensor ids, Tensor source) {
  Dims needed = dims_of(x);
  axis = resolve_axis(axis, needed, "index_copy");
  needed[axis] = ids.numel();
  if (ids.dim() > 1 || dims_of(source) != needed) {
    reject("index_copy: it takes a list of indices and a source of {}, not {} and {}", to_string(needed),
           to_string(dims_of(ids)), to_string(dims_of(source)));
  }
  return add_node(ops::IndexCopy{axis}, x.dtype(), dims_of(x),
                  {as_ids(ids.flatten(), "index_copy"), source.to(x.dtype()), x});
}

}  // namespace scoria
