#include "engine/graph/rules.h"

namespace scoria {
namespace {

// It comes after recording and differentiation, and one rank alone cannot give its value.
struct CollectiveRules final : RulesOf<ops::Collective> {
  using RulesOf::RulesOf;

  bool fits() const override { return false; }

  Label label(size_t /*input*/, int /*axis*/) const override {
    return std::nullopt;  // A block of it would need an exchange of its own.
  }

  void differentiate(Backward& /*backward*/, Tensor /*y*/, Tensor /*dy*/) const override {
    fail("internal error: a collective has no gradient");
  }

  void evaluate(const Arrays& /*x*/, Array& /*out*/) const override { fail("the interpreter cannot run a collective"); }
};

}  // namespace

SCORIA_RULES(Collective, CollectiveRules)

}  // namespace scoria
