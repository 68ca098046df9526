#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct ScanRules final : RulesOf<ops::Scan> {
  using RulesOf::RulesOf;

  bool fits() const override {
    const bool is_linear = op.kind == ScanKind::linear;
    return op.kind <= ScanKind::linear && keeps_type(is_linear ? 2 : 1) && is_computed_in(node.dtype) &&
           in(0).shape == node.shape && is_below(op.axis, node.shape.size()) &&
           (op.kind != ScanKind::max || !op.is_reversed) &&
           (!is_linear || (node.dtype == DType::f32 && has(in(1), DType::f32, node.shape)));
  }

  Label label(size_t /*input*/, int axis) const override { return only_if(axis != op.axis, axis); }

  // A scan is linear in x, and its adjoint is the scan in the other direction. A maximum is the linear one whose factor
  // is 0 at each new record, and else 1. Factor t joins position t - 1 to position t, which gives its gradient.
  void differentiate(Backward& backward, Tensor y, Tensor dy) const override {
    const ops::Scan adjoint{op.kind == ScanKind::sum ? ScanKind::sum : ScanKind::linear, op.axis, !op.is_reversed};
    if (op.kind == ScanKind::sum) return backward.give(node, 0, [&] { return prefix_scan(adjoint, dy); });
    if (op.kind == ScanKind::max) {
      const Tensor is_record = operand(0) == y;
      return backward.give(node, 0,
                           [&] { return where(is_record, prefix_scan(adjoint, dy, where(is_record, 0.0, 1.0)), 0); });
    }
    const Tensor dx = prefix_scan(adjoint, dy, operand(1));
    backward.give(node, 0, [&] { return dx; });
    backward.give(node, 1, [&] {
      return shifted(op.is_reversed ? dx : y, static_cast<int>(op.axis), /*is_down=*/false) * (op.is_reversed ? y : dx);
    });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    const int64_t inner = product(out.shape, op.axis + 1, node.rank()), length = out.shape[op.axis];
    const auto combine = scalar_op(op.kind == ScanKind::max ? ScalarOp::maximum : ScalarOp::add).reference;
    out.values = x[0]->values;
    for (int64_t done = 0; done < std::ssize(out.values); ++done) {
      const int64_t i = op.is_reversed ? std::ssize(out.values) - 1 - done : done;
      if (done / inner % length == 0) continue;
      const int64_t before = op.is_reversed ? i + inner : i - inner;
      const double factor = op.kind == ScanKind::linear ? x[1]->values[std::max(i, before)] : 1;
      out.values[i] = combine(factor * out.values[before], out.values[i], 0);
    }
  }
};

}  // namespace

SCORIA_RULES(Scan, ScanRules)

Tensor shifted(Tensor x, int axis, bool is_down) {
  const Tensor edge = zeros_like(x.narrow(axis, 0, 1));
  if (x.size(axis) == 1) return edge;
  const Tensor rest = x.narrow(axis, is_down ? 1 : 0, x.size(axis) - 1);
  return is_down ? cat({rest, edge}, axis) : cat({edge, rest}, axis);
}

Tensor prefix_scan(ops::Scan op, Tensor x, Tensor factors) {
  op.axis = resolve_axis(op.axis, dims_of(x), "scan");
  if (factors.defined()) return add_node(op, DType::f32, dims_of(x), {x.to(DType::f32), factors.to(DType::f32)});
  if (x.dtype() != DType::i64) x = x.to(is_float(x.dtype()) ? DType::f32 : DType::i32);
  return add_node(op, x.dtype(), dims_of(x), {x});
}

}  // namespace scoria
