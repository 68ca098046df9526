#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

struct ArgsortRules final : RulesOf<ops::Argsort> {
  using RulesOf::RulesOf;

  bool fits() const override {
    return takes(1) && node.dtype == DType::i32 && (in(0).dtype == DType::f32 || in(0).dtype == DType::i32) &&
           differs_only_on(node.rank() - 1, in(0)) && node.shape.back() <= in(0).shape.back() &&
           in(0).shape.back() <= INT32_MAX;
  }

  Label label(size_t /*input*/, int axis) const override { return only_if(axis < node.rank() - 1, axis); }

  void differentiate(Backward& /*backward*/, Tensor /*y*/, Tensor /*dy*/) const override {}

  void evaluate(const Arrays& x, Array& out) const override {
    const int64_t length = x[0]->shape.back(), count = out.shape.back();
    std::vector<int> order(length);
    for (int64_t row = 0; row < std::ssize(out.values) / count; ++row) {
      const double* keys = &x[0]->values[row * length];
      const auto is_less = [&](int a, int b) {
        return keys[a] < keys[b] || (std::isnan(keys[b]) && !std::isnan(keys[a]));
      };
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int a, int b) { return op.descends ? is_less(b, a) : is_less(a, b); });
      std::copy_n(order.begin(), count, &out.values[row * count]);
    }
  }
};

}  // namespace

SCORIA_RULES(Argsort, ArgsortRules)

Tensor first_sorted(Tensor keys, int64_t count, bool descends) {
  Dims dims = dims_of(keys);
  if (dims.back() > INT32_MAX) reject("an axis of {} is too long to sort", dims.back());
  if (keys.dtype() == DType::i64) {
    // Stable sorts by its digits, from the lowest.
    Tensor order = arange(dims.back()).expand(keys.shape());
    for (const int shift : {0, 16, 32}) {
      const Tensor high = apply(ScalarOp::shift_right, {gather(keys, -1, order), shift}, {});
      order =
          gather(order, -1, first_sorted((shift < 32 ? high & 0xffff : high).to(DType::i32), dims.back(), descends));
    }
    return order.narrow(-1, 0, count);
  }
  dims.back() = count;
  return add_node(ops::Argsort{descends}, DType::i32, dims,
                  {keys.to(is_float(keys.dtype()) ? DType::f32 : DType::i32)});
}

}  // namespace scoria
