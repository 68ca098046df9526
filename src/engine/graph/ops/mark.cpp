#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct MarkRules final : RulesOf<ops::Mark> {
  using RulesOf::RulesOf;

  bool fits() const override { return keeps_type(1) && node.shape == in(0).shape && op.marker <= Marker::transient; }

  Label label(size_t /*input*/, int axis) const override { return axis; }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    if (op.marker == Marker::transient) backward.give(node, 0, [&] { return dy; });
  }

  void evaluate(const Arrays& x, Array& out) const override { out.values = x[0]->values; }
};

}  // namespace

SCORIA_RULES(Mark, MarkRules)

Tensor mark(Tensor x, ops::Mark op) { return add_node(op, x.dtype(), dims_of(x), {x}); }

Tensor Tensor::detach() const { return mark(*this, {Marker::detach}); }

Tensor transient(Tensor x, Site site) {
  const At at(site);
  return mark(x, {Marker::transient});
}

}  // namespace scoria
