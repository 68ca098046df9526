#include <utility>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct SliceRules final : RulesOf<ops::Slice> {
  using RulesOf::RulesOf;

  bool fits() const override {
    return keeps_type(1) && differs_only_on(op.axis, in(0)) && op.start >= 0 &&
           op.start <= in(0).shape[op.axis] - node.shape[op.axis];
  }

  Label label(size_t /*input*/, int axis) const override { return only_if(axis != op.axis, axis); }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    backward.give_slice(node.inputs[0], op, dy);
  }

  void evaluate(const Arrays& x, Array& out) const override {
    out.fill([&](Dims index) {
      index[op.axis] += op.start;
      return x[0]->at(index);
    });
  }
};

}  // namespace

SCORIA_RULES(Slice, SliceRules)

Tensor Tensor::narrow(int axis, int64_t start, int64_t length, Site site) const {
  const At at(site);
  Dims dims = dims_of(*this);
  axis = resolve_axis(axis, dims, "narrow");
  const int64_t first = start < 0 ? start + dims[axis] : start;
  if (first < 0 || length < 1 || length > dims[axis] - first) {
    reject("narrow: axis {} of {} has no {} elements from {} on", axis, to_string(dims), length, start);
  }
  if (std::exchange(dims[axis], length) == length) return *this;
  return add_node(ops::Slice{axis, first}, dtype(), dims, {*this});
}

Tensor Tensor::select(int axis, int64_t index, Site site) const {
  const At at(site);
  if (index < -size(axis) || index >= size(axis)) {
    reject("index {} is outside axis {} of {}", index, axis, to_string(dims_of(*this)));
  }
  return narrow(axis, index, 1).squeeze(axis);
}

Halves Tensor::halves(int axis, Site site) const {
  const At at(site);
  if (size(axis) % 2 != 0) reject("halves: axis {} of {} is odd", axis, to_string(dims_of(*this)));
  const int64_t half = size(axis) / 2;
  return {narrow(axis, 0, half), narrow(axis, half, half)};
}

}  // namespace scoria
