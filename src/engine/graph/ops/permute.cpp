#include <algorithm>
#include <numeric>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

Dims identity_order(size_t rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

struct PermuteRules final : RulesOf<ops::Permute> {
  using RulesOf::RulesOf;

  bool fits() const override {
    if (!keeps_type(1) || in(0).rank() != node.rank() ||
        !std::ranges::is_permutation(op.order, identity_order(node.rank())))
      return false;
    return std::ranges::equal(node.shape, op.order, {}, {}, [&](int64_t axis) { return in(0).shape[axis]; });
  }

  Label label(size_t /*input*/, int axis) const override {
    return static_cast<int>(std::ranges::find(op.order, axis) - op.order.begin());
  }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    Axes inverse;
    for (int axis = 0; axis < node.rank(); ++axis) inverse.push_back(*label(0, axis));
    backward.give(node, 0, [&] { return dy.permute(inverse); });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    Dims source(node.rank());
    out.fill([&](const Dims& index) {
      for (size_t axis = 0; axis < index.size(); ++axis) source[op.order[axis]] = index[axis];
      return x[0]->at(source);
    });
  }
};

}  // namespace

SCORIA_RULES(Permute, PermuteRules)

Tensor Tensor::permute(const Axes& axes, Site site) const {
  const At at(site);
  const Node source = node_of(*this);
  Dims order, dims;
  for (const int64_t axis : axes) {
    order.push_back(resolve_axis(axis, source.shape, "permute"));
    dims.push_back(source.shape[order.back()]);
  }
  if (!std::ranges::is_permutation(order, identity_order(source.rank()))) {
    reject("permute: {} must name each axis of {} once", to_string(to_dims(axes)), to_string(source.shape));
  }
  Tensor base = *this;
  if (source.is<ops::Permute>()) {
    base = input_of(source, 0);
    for (int64_t& axis : order) axis = source.as<ops::Permute>().order[axis];
  }
  return std::ranges::is_sorted(order) ? base : add_node(ops::Permute{order}, source.dtype, dims, {base});
}

Tensor with_axis_moved(Tensor x, int from, int to) {
  const Dims dims = dims_of(x);
  Dims order = identity_order(dims.size());
  from = resolve_axis(from, dims, "movedim");
  order.erase(order.begin() + from);
  order.insert(order.begin() + resolve_axis(to, dims, "movedim"), from);
  Axes axes;
  for (const int64_t axis : order) axes.push_back(axis);
  return x.permute(axes);
}

Tensor Tensor::transpose(int a, int b, Site site) const {
  const At at(site);
  const Dims dims = dims_of(*this);
  Axes order;
  for (const int64_t axis : identity_order(dims.size())) order.push_back(axis);
  std::swap(order[resolve_axis(a, dims, "transpose")], order[resolve_axis(b, dims, "transpose")]);
  return permute(order);
}

}  // namespace scoria
