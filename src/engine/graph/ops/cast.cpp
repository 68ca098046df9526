#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct CastRules final : RulesOf<ops::Cast> {
  using RulesOf::RulesOf;

  bool fits() const override { return takes(1) && node.shape == in(0).shape; }

  Label label(size_t /*input*/, int axis) const override { return axis; }

  void differentiate(Backward& backward, Tensor /*y*/, Tensor dy) const override {
    backward.give(node, 0, [&] { return dy; });
  }

  void evaluate(const Arrays& x, Array& out) const override { out.values = x[0]->values; }
};

}  // namespace

SCORIA_RULES(Cast, CastRules)

Tensor Tensor::to(DType type, Site site) const {
  const At at(site);
  const Node source = node_of(*this);
  if (source.dtype == type) return *this;
  if (source.is<ops::Broadcast>()) return input_of(source, 0).to(type).expand(shape());
  return add_node(ops::Cast{}, type, source.shape, {*this});
}

}  // namespace scoria
