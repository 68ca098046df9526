// PyTorch's further element-wise functions, with its gradients at the edges.
#include <scoria/functions.h>

#include <cfloat>
#include <numbers>

#include "engine/graph/build.h"

namespace scoria {
namespace {

Tensor truth_of(Tensor x) { return x.dtype() == DType::boolean ? x : x != 0; }

Tensor reduced(Tensor losses, Reduction reduction) {
  return reduction == Reduction::none ? losses : reduction == Reduction::sum ? losses.sum() : losses.mean();
}

}  // namespace

Tensor operator%(Tensor a, const Operand& b) { return remainder(a, b); }
Tensor operator^(Tensor a, const Operand& b) {
  const bool are_booleans = a.dtype() == DType::boolean && !b.is_number && b.tensor.dtype() == DType::boolean;
  return are_booleans ? a != b : apply(ScalarOp::bit_xor, {a, b}, b.number.site);
}
Tensor operator<<(Tensor a, const Operand& b) { return apply(ScalarOp::shift_left, {a, b}, b.number.site); }
Tensor operator>>(Tensor a, const Operand& b) { return apply(ScalarOp::shift_right, {a, b}, b.number.site); }
Tensor operator~(Tensor x) {
  return x.dtype() == DType::boolean ? !x : apply(ScalarOp::bit_xor, {x, -1}, Site(nullptr, 0));
}

Tensor add(Tensor x, const Operand& other) { return x + other; }
Tensor sub(Tensor x, const Operand& other) { return x - other; }
Tensor mul(Tensor x, const Operand& other) { return x * other; }
Tensor div(Tensor x, const Operand& other) { return x / other; }
Tensor eq(Tensor x, const Operand& other) { return x == other; }
Tensor ne(Tensor x, const Operand& other) { return x != other; }
Tensor lt(Tensor x, const Operand& other) { return x < other; }
Tensor le(Tensor x, const Operand& other) { return x <= other; }
Tensor gt(Tensor x, const Operand& other) { return x > other; }
Tensor ge(Tensor x, const Operand& other) { return x >= other; }
Tensor round(Tensor x, Site site) { return is_float(x.dtype()) ? apply(ScalarOp::round, {x}, site) : x; }
Tensor expm1(Tensor x, Site site) { return apply(ScalarOp::expm1, {x}, site); }
Tensor log1p(Tensor x, Site site) { return apply(ScalarOp::log1p, {x}, site); }
Tensor neg(Tensor x, Site site) { return apply(ScalarOp::negate, {x}, site); }

Tensor reciprocal(Tensor x, Site site) {
  const At at(site);
  return 1 / x;
}

Tensor ceil(Tensor x, Site site) {
  const At at(site);
  return is_float(x.dtype()) ? -floor(-x) : x;
}

Tensor trunc(Tensor x, Site site) {
  const At at(site);
  return is_float(x.dtype()) ? where(x < 0, ceil(x), floor(x)) : x;
}

Tensor exp2(Tensor x, Site site) {
  const At at(site);
  return pow(2, x);
}

Tensor log2(Tensor x, Site site) {
  const At at(site);
  return log(x) * std::numbers::log2e;
}

Tensor log10(Tensor x, Site site) {
  const At at(site);
  return log(x) * std::numbers::log10e;
}

Tensor tan(Tensor x, Site site) {
  const At at(site);
  return sin(x) / cos(x);
}

// Each side of zero has its own form, so that exp never overflows. The slope at zero comes from one of them.
Tensor softplus(Tensor x, Site site) {
  const At at(site);
  const Tensor is_negative = x < 0;
  return where(is_negative, 0, x) + log1p(exp(where(is_negative, x, -x)));
}

Tensor logsigmoid(Tensor x, Site site) {
  const At at(site);
  return -softplus(-x);
}

Tensor mish(Tensor x, Site site) {
  const At at(site);
  return x * tanh(softplus(x));
}

Tensor gelu_tanh(Tensor x, Site site) {
  const At at(site);
  return 0.5 * x * (1 + tanh(std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * square(x))));
}

Tensor leaky_relu(Tensor x, double slope, Site site) {
  const At at(site);
  return where(x > 0, x, slope * x);
}

Tensor elu(Tensor x, double alpha, Site site) {
  const At at(site);
  return where(x > 0, x, alpha * expm1(where(x > 0, 0, x)));
}

Tensor isnan(Tensor x, Site site) {
  const At at(site);
  return x != x;  // NOLINT(misc-redundant-expression)
}

Tensor isinf(Tensor x, Site site) {
  const At at(site);
  return abs(x) == INFINITY;
}

Tensor isfinite(Tensor x, Site site) {
  const At at(site);
  return abs(x) < INFINITY;
}

Tensor logical_not(Tensor x, Site site) {
  const At at(site);
  return !truth_of(x);
}

Tensor nan_to_num(Tensor x, double nan, Site site) {
  const At at(site);
  return where(isnan(x), nan, clamp(x, -FLT_MAX, FLT_MAX));
}

Tensor fmod(Tensor x, const Operand& other) {
  const At at(other.number.site);
  const Tensor rest = remainder(x, other);
  return where((rest != 0) & ((rest < 0) != (x < 0)), rest - other, rest);
}

Tensor clamp_min(Tensor x, const Operand& other) {
  const At at(other.number.site);
  return where(x < other, other, x);
}

Tensor clamp_max(Tensor x, const Operand& other) {
  const At at(other.number.site);
  return where(x > other, other, x);
}

Tensor logaddexp(Tensor x, Tensor other, Site site) {
  const At at(site);
  const Tensor shift = clamp(maximum(x, other), -FLT_MAX, FLT_MAX).detach();
  return shift + log(exp(x - shift) + exp(other - shift));
}

Tensor logical_and(Tensor x, Tensor other, Site site) {
  const At at(site);
  return truth_of(x) & truth_of(other);
}

Tensor logical_or(Tensor x, Tensor other, Site site) {
  const At at(site);
  return truth_of(x) | truth_of(other);
}

Tensor logical_xor(Tensor x, Tensor other, Site site) {
  const At at(site);
  return truth_of(x) != truth_of(other);
}

Tensor masked_fill(Tensor x, Tensor mask, const Operand& value) {
  const At at(value.number.site);
  const Tensor filled = where(mask, value, x);
  return is_float(x.dtype()) ? filled : filled.to(x.dtype());
}

Tensor addcmul(Tensor x, Tensor a, Tensor b, double value, Site site) {
  const At at(site);
  return x + value * a * b;
}

Tensor addcdiv(Tensor x, Tensor a, Tensor b, double value, Site site) {
  const At at(site);
  return x + value * a / b;
}

Tensor mse_loss(Tensor x, Tensor target, Reduction reduction, Site site) {
  const At at(site);
  return reduced(square(x - target), reduction);
}

Tensor binary_cross_entropy_with_logits(Tensor x, Tensor target, Reduction reduction, Site site) {
  const At at(site);
  return reduced((1 - target) * x - logsigmoid(x), reduction);
}

}  // namespace scoria
