#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct BroadcastRules final : RulesOf<ops::Broadcast> {
  using RulesOf::RulesOf;

  bool fits() const override { return keeps_type(1) && broadcasts_to(in(0).shape, node.shape); }

  Label label(size_t input, int axis) const override { return unless_broadcast(input, axis); }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    backward.give(node, 0, [&] { return sum_to(dy, dims_of(operand(0))); });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    out.fill([&](const Dims& index) { return x[0]->at(index); });
  }
};

}  // namespace

SCORIA_RULES(Broadcast, BroadcastRules)

Tensor Tensor::expand(const Shape& target, Site site) const {
  const At at(site);
  Dims from = dims_of(*this), dims = to_dims(target);
  bool possible = dims.size() >= from.size();
  if (possible) from.insert(from.begin(), dims.size() - from.size(), 1);
  for (size_t axis = 0; possible && axis < dims.size(); ++axis) {
    if (dims[axis] == -1) dims[axis] = from[axis];
    possible = from[axis] == dims[axis] || from[axis] == 1;
  }
  if (!possible) reject("expand: {} cannot become {}", to_string(dims_of(*this)), to_string(to_dims(target)));
  if (from == dims) return reshape(to_shape(dims));
  if (const Node source = node_of(*this); source.is<ops::Broadcast>())
    return input_of(source, 0).expand(to_shape(dims));
  return add_node(ops::Broadcast{}, dtype(), dims, {reshape(numel() == 1 ? Shape{} : to_shape(from))});
}

}  // namespace scoria
