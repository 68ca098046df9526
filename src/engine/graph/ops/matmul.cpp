#include <algorithm>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

// The order that turns [batch.., x.., y..] into [batch.., y.., x..].
Axes swap_order(int rank, int64_t batch_axes, int64_t x_axes) {
  Axes order;
  for (int64_t axis = 0; axis < batch_axes; ++axis) order.push_back(axis);
  for (int64_t axis = batch_axes + x_axes; axis < rank; ++axis) order.push_back(axis);
  for (int64_t axis = batch_axes; axis < batch_axes + x_axes; ++axis) order.push_back(axis);
  return order;
}

Tensor swap_groups(Tensor x, int64_t batch_axes, int64_t x_axes) {
  return x.permute(swap_order(x.dim(), batch_axes, x_axes));
}

struct MatmulRules final : RulesOf<ops::Matmul> {
  using RulesOf::RulesOf;

  bool fits() const override {
    if (!multiplies_floats()) return false;
    const Dims &a = in(0).shape, &b = in(1).shape;
    const int64_t batch = op.batch_axes, inner = op.inner_axes, rank = std::min(std::ssize(a), std::ssize(b));
    if (batch < 0 || inner < 0 || batch > rank || inner > rank - batch) return false;
    Dims shape(a.begin(), a.end() - inner);
    shape.insert(shape.end(), b.begin() + batch + inner, b.end());
    return shape == node.shape && std::equal(a.begin(), a.begin() + batch, b.begin()) &&
           std::equal(a.end() - inner, a.end(), b.begin() + batch);
  }

  Label label(size_t input, int axis) const override {
    const int64_t first_inner = input == 0 ? in(0).rank() - op.inner_axes : op.batch_axes;
    if (axis < first_inner) return axis;
    return static_cast<int>(axis < first_inner + op.inner_axes ? first_inner - axis - 1
                                                               : node.rank() - in(input).rank() + axis);
  }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    const Tensor a = operand(0), b = operand(1);
    const int64_t batch = op.batch_axes, k = op.inner_axes, m = a.dim() - batch - k, n = b.dim() - batch - k;
    backward.give_factor(node, 1, [&] {
      if (!in(1).is<ops::Permute>() || in(1).as<ops::Permute>().order != to_dims(swap_order(b.dim(), batch, n)))
        return contract(swap_groups(a, batch, m), dy, batch, m, op.stays_f32);
      // b is a transposed weight: its gradient is made in the weight's own layout, and the two swaps cancel.
      return swap_groups(contract(swap_groups(dy, batch, m), a, batch, m, op.stays_f32), batch, n);
    });
    backward.give_factor(node, 0, [&] { return contract(dy, swap_groups(b, batch, k), batch, n, op.stays_f32); });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    const Array &a = *x[0], &b = *x[1];
    const int64_t batch = product(b.shape, 0, op.batch_axes),
                  k = product(b.shape, op.batch_axes, op.batch_axes + op.inner_axes);
    const int64_t m = product(a.shape) / (batch * k), n = product(b.shape) / (batch * k);
    for (int64_t row = 0; row < batch * m; ++row) {
      for (int64_t p = 0; p < k; ++p) {
        const double* line = &b.values[(row / m * k + p) * n];
        for (int64_t j = 0; j < n; ++j) out.values[row * n + j] += a.values[row * k + p] * line[j];
      }
    }
  }
};

}  // namespace

SCORIA_RULES(Matmul, MatmulRules)

Tensor contract(Tensor a, Tensor b, int64_t batch_axes, int64_t inner_axes, bool stays_f32) {
  Dims dims = dims_of(a);
  const Dims right = dims_of(b);
  dims.resize(dims.size() - inner_axes);
  dims.insert(dims.end(), right.begin() + batch_axes + inner_axes, right.end());
  return add_node(ops::Matmul{batch_axes, inner_axes, stays_f32}, DType::f32, dims,
                  {a.to(DType::f32), b.to(DType::f32)});
}

Tensor matmul(Tensor a, Tensor b, Site site) {
  const At at(site);
  const Dims left = dims_of(a), right = dims_of(b);
  if (left.empty() || right.empty()) reject("matmul: an operand is a scalar; use * instead");
  const int64_t inner = right[right.size() == 1 ? 0 : right.size() - 2];
  if (left.back() != inner) {
    reject("matmul: {} times {} has inner sizes {} and {}, which must be equal", to_string(left), to_string(right),
           left.back(), inner);
  }
  if (right.size() <= 2) return contract(a, b, 0, 1);
  if (left.size() == 1) return matmul(a.unsqueeze(0), b).squeeze(-2);
  const Dims batch = broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2}, "matmul");
  const auto over_batch = [&](Tensor x) {
    Shape shape = to_shape(batch);
    shape.push_back(x.size(-2));
    shape.push_back(x.size(-1));
    return x.expand(shape);
  };
  return contract(over_batch(a), over_batch(b), std::ssize(batch), 1);
}

}  // namespace scoria
