#include <algorithm>
#include <cmath>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

Tensor reduce_axes(Tensor x, ReduceOp op, const Axes& axes, bool keepdim, const char* operation) {
  const Dims dims = dims_of(x);
  std::vector<bool> reduced(dims.size(), axes.size() == 0);
  for (const int64_t axis : axes) reduced[resolve_axis(axis, dims, operation)] = true;
  if (x.dtype() != DType::i64) x = x.to(is_float(x.dtype()) ? DType::f32 : DType::i32);
  for (int last = x.dim(); last > 0;) {
    int first = last;
    while (first > 0 && reduced[first - 1]) --first;
    if (first < last) x = reduce(x, op, first, last);
    last = first - 1;
  }
  Dims kept;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (!reduced[axis]) kept.push_back(dims[axis]);
  }
  return keepdim ? x : x.reshape(to_shape(kept));
}

struct ReduceRules final : RulesOf<ops::Reduce> {
  using RulesOf::RulesOf;

  bool fits() const override {
    if (!keeps_type(1) || !is_computed_in(node.dtype) || op.op > ReduceOp::max || op.first < 0 || op.first >= op.last ||
        op.last > in(0).rank())
      return false;
    Dims shape = in(0).shape;
    std::fill(shape.begin() + op.first, shape.begin() + op.last, 1);
    return shape == node.shape;
  }

  Label label(size_t /*input*/, int axis) const override {
    return axis < op.first || axis >= op.last ? axis : only_if(node.is_sum(), -1 - axis);
  }

  void differentiate(Backward& backward, Tensor y, Tensor dy) const override {
    backward.give(node, 0, [&] {
      if (node.is_sum()) return dy.expand(operand(0).shape());
      const Tensor is_largest = operand(0) == y;
      return where(is_largest, dy / sum_to(is_largest.to(DType::f32), node.shape), 0);
    });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    const auto combine = scalar_op(node.is_sum() ? ScalarOp::add : ScalarOp::maximum).reference;
    std::ranges::fill(out.values, node.is_sum() ? 0 : -INFINITY);
    for_each_index(x[0]->shape, [&](const Dims& index) {
      out.values[out.offset(index)] = combine(out.at(index), x[0]->at(index), 0);
    });
  }
};

}  // namespace

SCORIA_RULES(Reduce, ReduceRules)

Tensor reduce(Tensor x, ReduceOp op, int first, int last) {
  Dims dims = dims_of(x);
  if (product(dims, first, last) == 1) return x;
  std::fill(dims.begin() + first, dims.begin() + last, 1);
  return add_node(ops::Reduce{op, first, last}, x.dtype(), dims, {x});
}

Tensor sum_to(Tensor x, const Dims& shape) {
  if (dims_of(x) == shape) return x;
  if (shape.empty()) return x.sum();
  Axes axes;
  for (int axis = 0; axis < x.dim(); ++axis) {
    if (shape[axis] == 1) axes.push_back(axis);
  }
  return x.sum(axes, true);
}

Tensor Tensor::sum(const Axes& axes, bool keepdim, Site site) const {
  const At at(site);
  return reduce_axes(*this, ReduceOp::sum, axes, keepdim, "sum");
}

Tensor Tensor::mean(const Axes& axes, bool keepdim, Site site) const {
  const At at(site);
  const Tensor total = reduce_axes(to(DType::f32), ReduceOp::sum, axes, keepdim, "mean");
  return total / (static_cast<double>(numel()) / static_cast<double>(total.numel()));
}

Tensor Tensor::amax(const Axes& axes, bool keepdim, Site site) const {
  const At at(site);
  return reduce_axes(*this, ReduceOp::max, axes, keepdim, "amax");
}

Tensor Tensor::amin(const Axes& axes, bool keepdim, Site site) const {
  const At at(site);
  return -reduce_axes(-*this, ReduceOp::max, axes, keepdim, "amin");
}

Tensor Tensor::argmax(int axis, bool keepdim, Site site) const {
  const At at(site);
  Dims line(dim(), 1);
  line[resolve_axis(axis, dims_of(*this), "argmax")] = size(axis);
  // A NaN is the largest, and the first of equals wins, as in PyTorch.
  const Tensor is_largest = (*this == amax(axis, true)) | (*this != *this);
  return scoria::where(is_largest, arange(size(axis)).reshape(to_shape(line)), size(axis)).amin(axis, keepdim);
}

}  // namespace scoria
