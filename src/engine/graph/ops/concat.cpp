#include <utility>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct ConcatRules final : RulesOf<ops::Concat> {
  using RulesOf::RulesOf;

  bool fits() const override {
    if (node.inputs.empty() || !is_below(op.axis, node.shape.size())) return false;
    int64_t left = node.shape[op.axis];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (left <= 0 || in(i).dtype != node.dtype || !differs_only_on(op.axis, in(i))) return false;
      left -= in(i).shape[op.axis];
    }
    return left == 0;
  }

  Label label(size_t /*input*/, int axis) const override { return only_if(axis != op.axis, axis); }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    int64_t start = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int64_t length = in(i).shape[op.axis];
      backward.give(node, i, [&] { return dy.narrow(static_cast<int>(op.axis), start, length); });
      start += length;
    }
  }

  void evaluate(const Arrays& x, Array& out) const override {
    out.fill([&](Dims index) {
      size_t piece = 0;
      for (; index[op.axis] >= x[piece]->shape[op.axis]; ++piece) index[op.axis] -= x[piece]->shape[op.axis];
      return x[piece]->at(index);
    });
  }
};

}  // namespace

SCORIA_RULES(Concat, ConcatRules)

Tensor cat(std::initializer_list<Tensor> pieces, int axis, Site site) {
  return cat(pieces.begin(), static_cast<int>(pieces.size()), axis, site);
}

Tensor cat(const std::vector<Tensor>& pieces, int axis, Site site) {
  return cat(pieces.data(), static_cast<int>(pieces.size()), axis, site);
}

Tensor cat(const Tensor* pieces, int count, int axis, Site site) {
  const At at(site);
  if (count < 1) reject("cat: there is nothing to join");
  const Dims first = dims_of(pieces[0]);
  axis = resolve_axis(axis, first, "cat");
  std::vector<Tensor> inputs(pieces, pieces + count);
  Dims dims = first;
  dims[axis] = 0;
  DType dtype = pieces[0].dtype();
  for (const Tensor piece : inputs) {
    Dims other = dims_of(piece);
    if (other.size() == first.size()) dims[axis] += std::exchange(other[axis], first[axis]);
    if (other != first) {
      reject("cat: {} and {} differ on an axis other than {}", to_string(first), to_string(dims_of(piece)), axis);
    }
    if (piece.dtype() != dtype) dtype = is_float(dtype) || is_float(piece.dtype()) ? DType::f32 : DType::i64;
  }
  for (Tensor& piece : inputs) piece = piece.to(dtype);
  return count == 1 ? inputs[0] : add_node(ops::Concat{axis}, dtype, dims, inputs);
}

}  // namespace scoria
