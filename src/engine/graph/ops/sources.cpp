#include <cmath>
#include <numeric>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

// The verifier compares these two with what they read, and the interpreter supplies their values.
struct InputRules final : RulesOf<ops::Input> {
  using RulesOf::RulesOf;

  bool fits() const override { return takes(0); }

  Label label(size_t /*input*/, int /*axis*/) const override { return std::nullopt; }

  void differentiate(Backward& /*backward*/, Tensor /*y*/, Tensor /*dy*/) const override {}

  void evaluate(const Arrays& /*x*/, Array& /*out*/) const override {}
};

struct StateRules final : RulesOf<ops::State> {
  using RulesOf::RulesOf;

  bool fits() const override { return takes(0); }

  Label label(size_t /*input*/, int /*axis*/) const override { return std::nullopt; }

  void differentiate(Backward& /*backward*/, Tensor /*y*/, Tensor /*dy*/) const override {}

  void evaluate(const Arrays& /*x*/, Array& /*out*/) const override {}
};

struct ConstantRules final : RulesOf<ops::Constant> {
  using RulesOf::RulesOf;

  bool fits() const override {
    return takes(0) && node.shape.empty() &&
           (node.dtype == DType::f32 || (node.dtype == DType::i32 && std::abs(op.value) < 0x1p31));
  }

  Label label(size_t /*input*/, int /*axis*/) const override { return std::nullopt; }

  void differentiate(Backward& /*backward*/, Tensor /*y*/, Tensor /*dy*/) const override {}

  void evaluate(const Arrays& /*x*/, Array& out) const override { out.values = {op.value}; }
};

struct IotaRules final : RulesOf<ops::Iota> {
  using RulesOf::RulesOf;

  bool fits() const override {
    return takes(0) && node.dtype == DType::i32 && node.rank() == 1 && node.shape[0] <= INT32_MAX;
  }

  Label label(size_t /*input*/, int /*axis*/) const override { return std::nullopt; }

  void differentiate(Backward& /*backward*/, Tensor /*y*/, Tensor /*dy*/) const override {}

  void evaluate(const Arrays& /*x*/, Array& out) const override { std::iota(out.values.begin(), out.values.end(), 0); }
};

}  // namespace

SCORIA_RULES(Input, InputRules)
SCORIA_RULES(State, StateRules)
SCORIA_RULES(Constant, ConstantRules)
SCORIA_RULES(Iota, IotaRules)

Tensor arange(int64_t count, Site site) {
  const At at(site);
  if (count > INT32_MAX) reject("arange: {} does not fit 32 bits", count);
  return add_node(ops::Iota{}, DType::i32, {count}, {});
}

}  // namespace scoria
