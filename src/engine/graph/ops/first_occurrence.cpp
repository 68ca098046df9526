#include <algorithm>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct FirstOccurrenceRules final : RulesOf<ops::FirstOccurrence> {
  using RulesOf::RulesOf;

  bool fits() const override { return keeps_type(1) && node.rank() == 1 && has(in(0), DType::i32, node.shape); }

  Label label(size_t /*input*/, int /*axis*/) const override { return std::nullopt; }

  void differentiate(Backward& /*backward*/, Tensor /*y*/, Tensor /*dy*/) const override {}

  void evaluate(const Arrays& x, Array& out) const override {
    const std::vector<double>& ids = x[0]->values;
    out.fill(
        [&](const Dims& index) { return static_cast<double>(std::ranges::find(ids, ids[index[0]]) - ids.begin()); });
  }
};

}  // namespace

SCORIA_RULES(FirstOccurrence, FirstOccurrenceRules)

Tensor first_occurrence(Tensor ids, Site site) {
  const At at(site);
  if (ids.dim() != 1 || ids.dtype() != DType::i32)
    reject("first_occurrence: the ids must be i32[count], not {}{}", name_of(ids.dtype()), to_string(dims_of(ids)));
  return add_node(ops::FirstOccurrence{}, DType::i32, dims_of(ids), {ids});
}

}  // namespace scoria
