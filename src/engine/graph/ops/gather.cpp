#include "engine/graph/rules.h"

namespace scoria {
namespace {

constexpr int64_t kMostCompared = 16;

struct GatherRules final : RulesOf<ops::Gather> {
  using RulesOf::RulesOf;

  bool fits() const override {
    return keeps_type(2) && differs_only_on(op.axis, in(0)) && has(in(1), DType::i32, node.shape);
  }

  Label label(size_t /*input*/, int axis) const override { return only_if(axis != op.axis, axis); }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    backward.give(node, 0, [&] {
      const int axis = static_cast<int>(op.axis);
      // The inverse of a sort's permutation undoes it. A place past those that were taken reads zeros.
      if (const Node order = in(1); order.is<ops::Argsort>() && axis == node.rank() - 1 &&
                                    node.shape[axis] > kMostCompared && input_behind(order, 0).shape == in(0).shape) {
        const int64_t length = in(0).shape[axis];
        const Tensor all = first_sorted(input_of(order, 0), length, order.as<ops::Argsort>().descends);
        return gather(dy, axis, first_sorted(all, length, false));
      }
      // A comparison with every position, which fuses into its consumers and needs no scatter.
      Dims line(node.rank(), 1);
      line[axis] = in(0).shape[axis];
      const Tensor index = operand(1), positions = arange(line[axis]).reshape(to_shape(line));
      if (node.shape[axis] == 1) return where(positions == index, dy, 0);
      return where(positions.unsqueeze(axis) == index.unsqueeze(axis + 1), dy.unsqueeze(axis + 1), 0).sum(axis);
    });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    out.fill([&](Dims index) {
      const int64_t id = index[op.axis] = static_cast<int64_t>(x[1]->at(index));
      return id >= 0 && id < x[0]->shape[op.axis] ? x[0]->at(index) : 0;
    });
  }
};

}  // namespace

SCORIA_RULES(Gather, GatherRules)

Tensor gather(Tensor x, int axis, Tensor index, Site site) {
  const At at(site);
  Dims dims = dims_of(x);
  axis = resolve_axis(axis, dims, "gather");
  if (index.dim() == x.dim()) dims[axis] = index.size(axis);
  if (dims != dims_of(index)) {
    reject("gather: the index {} must match {} on every axis but {}", to_string(dims_of(index)), to_string(dims_of(x)),
           axis);
  }
  return add_node(ops::Gather{axis}, x.dtype(), dims, {x, as_ids(index, "gather")});
}

}  // namespace scoria
