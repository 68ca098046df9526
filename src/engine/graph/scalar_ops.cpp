#include "engine/graph/scalar_ops.h"

#include <array>
#include <cmath>
#include <functional>
#include <numbers>

namespace scoria {
namespace {

uint32_t bits_of(double integer) { return static_cast<uint32_t>(static_cast<int64_t>(integer)); }

// The finalizer of MurmurHash3, as in the generated kernels.
uint32_t mix(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  return x ^ (x >> 16);
}

double hash(double key, double counter) {
  return static_cast<int32_t>(mix(mix(bits_of(counter) + 0x9e3779b9U) ^ bits_of(key)));
}

double bitwise(auto operation, double a, double b) {
  return static_cast<double>(operation(static_cast<int64_t>(a), static_cast<int64_t>(b)));
}

// Equal operands share the gradient, as in PyTorch.
Tensor extremum_gradient(const GradientArguments& g) {
  return where((g.operand == 0 ? g.a : g.b) == g.y, where(g.a == g.b, 0.5 * g.dy, g.dy), 0);
}

Tensor pow_gradient(const GradientArguments& g) {
  if (g.operand == 0) return where(g.b == 0, 0, g.dy * g.b * pow(g.a, g.b - 1));
  return where(g.a == 0, 0, g.dy * g.y * log(g.a));
}

#define VALUE(expression) \
  []([[maybe_unused]] double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { return expression; }
#define SLOPE(expression) [](const GradientArguments& g) -> Tensor { return expression; }

using enum Typing;
using S = ScalarOp;

// Gradients use the result where they can, so that the operand can be freed early.
// clang-format off
constexpr std::array<ScalarOpInfo, 41> kOps{{
    {S::add, "add", common, 1, "{0} + {1}", VALUE(a + b), SLOPE(g.dy)},
    {S::subtract, "subtract", common, 1, "{0} - {1}", VALUE(a - b), SLOPE(g.operand == 0 ? g.dy : -g.dy)},
    {S::multiply, "multiply", common, 1, "{0} * {1}", VALUE(a * b), SLOPE(g.dy * (g.operand == 0 ? g.b : g.a))},
    {S::divide, "divide", floating, 5, "{0} / {1}", VALUE(a / b),
     SLOPE(g.operand == 0 ? g.dy / g.b : -(g.dy * g.y) / g.b)},
    {S::floor_divide, "floor_divide", common, 20, "floor_divide({0}, {1})", VALUE(std::floor(a / b)), nullptr},
    {S::maximum, "maximum", common, 2, "maximum({0}, {1})", VALUE(a > b || std::isnan(a) ? a : b), extremum_gradient},
    {S::minimum, "minimum", common, 2, "minimum({0}, {1})", VALUE(a < b || std::isnan(a) ? a : b), extremum_gradient},
    {S::pow, "pow", floating, 100, "power({0}, {1})", VALUE(std::pow(a, b)), pow_gradient},
    {S::negate, "negate", common, 1, "-{0}", VALUE(-a), SLOPE(-g.dy)},
    {S::abs, "abs", common, 1, "__builtin_elementwise_abs({0})", VALUE(std::abs(a)), SLOPE(g.dy * sign(g.a))},
    {S::sign, "sign", common, 3, "sign({0})", VALUE((a > 0) - (a < 0)), nullptr},
    {S::floor, "floor", floating, 1, "__builtin_elementwise_floor({0})", VALUE(std::floor(a)), nullptr},
    {S::round, "round", floating, 1, "__builtin_elementwise_roundeven({0})", VALUE(std::nearbyint(a)), nullptr},
    {S::square, "square", common, 1, "{0} * {0}", VALUE(a * a), SLOPE((g.dy + g.dy) * g.a)},
    {S::sqrt, "sqrt", floating, 6, "__builtin_elementwise_sqrt({0})", VALUE(std::sqrt(a)), SLOPE(0.5 * g.dy / g.y)},
    {S::rsqrt, "rsqrt", floating, 10, "1.0f / __builtin_elementwise_sqrt({0})", VALUE(1 / std::sqrt(a)),
     SLOPE(-0.5 * g.dy * g.y * square(g.y))},
    {S::exp, "exp", floating, 14, "exponential({0})", VALUE(std::exp(a)), SLOPE(g.dy * g.y)},
    {S::expm1, "expm1", floating, 18, "exponential_less_one({0})", VALUE(std::expm1(a)), SLOPE(g.dy * (g.y + 1))},
    {S::log, "log", floating, 25, "logarithm({0})", VALUE(std::log(a)), SLOPE(g.dy / g.a)},
    {S::log1p, "log1p", floating, 32, "logarithm_of_one_plus({0})", VALUE(std::log1p(a)), SLOPE(g.dy / (1 + g.a))},
    {S::sin, "sin", floating, 40, "sine({0}, 0)", VALUE(std::sin(a)), SLOPE(g.dy * cos(g.a))},
    {S::cos, "cos", floating, 40, "sine({0}, 1)", VALUE(std::cos(a)), SLOPE(-(g.dy * sin(g.a)))},
    {S::tanh, "tanh", floating, 20, "hyperbolic_tangent({0})", VALUE(std::tanh(a)), SLOPE(g.dy * (1 - square(g.y)))},
    {S::sigmoid, "sigmoid", floating, 20, "1.0f / (1.0f + exponential(-{0}))", VALUE(1 / (1 + std::exp(-a))),
     SLOPE(g.dy * g.y * (1 - g.y))},
    {S::erf, "erf", floating, 35, "error_function({0})", VALUE(std::erf(a)),
     SLOPE(g.dy * (2 * std::numbers::inv_sqrtpi) * exp(-square(g.a)))},
    {S::relu, "relu", common, 1, "relu({0})", VALUE(a < 0 ? 0 : a), SLOPE(where(g.y > 0, g.dy, 0))},
    {S::less, "less", comparison, 1, "mask({0} < {1})", VALUE(a < b), nullptr},
    {S::less_equal, "less_equal", comparison, 1, "mask({0} <= {1})", VALUE(a <= b), nullptr},
    {S::equal, "equal", comparison, 1, "mask({0} == {1})", VALUE(a == b), nullptr},
    {S::not_equal, "not_equal", comparison, 1, "mask({0} != {1})", VALUE(a != b), nullptr},
    {S::both, "and", logical, 1, "{0} & {1}", VALUE(a != 0 && b != 0), nullptr},
    {S::either, "or", logical, 1, "{0} | {1}", VALUE(a != 0 || b != 0), nullptr},
    {S::invert, "not", logical, 1, "~{0}", VALUE(a == 0), nullptr},
    {S::bit_and, "bitwise_and", integral, 1, "{0} & {1}", VALUE(bitwise(std::bit_and(), a, b)), nullptr},
    {S::bit_or, "bitwise_or", integral, 1, "{0} | {1}", VALUE(bitwise(std::bit_or(), a, b)), nullptr},
    {S::bit_xor, "bitwise_xor", integral, 1, "{0} ^ {1}", VALUE(bitwise(std::bit_xor(), a, b)), nullptr},
    {S::shift_left, "shift_left", integral, 3, "shift_left({0}, {1})", VALUE(b < 0 || b > 63 ? 0 : a * std::exp2(b)),
     nullptr},
    {S::shift_right, "shift_right", integral, 3, "shift_right({0}, {1})",
     VALUE(std::floor(a / std::exp2(b < 0 || b > 63 ? 63 : b))), nullptr},
    {S::where, "where", selection, 1, "choose({0}, {1}, {2})", VALUE(a != 0 ? b : c),
     SLOPE(g.operand == 1 ? where(g.a, g.dy, 0) : where(g.a, 0, g.dy))},
    {S::hash, "hash", common, 18, "hash({0}, {1})", VALUE(hash(a, b)), nullptr},
    {S::unit, "unit", bits, 3, "unit({0})", VALUE(((bits_of(a) >> 9) + 0.5) * 0x1p-23), nullptr},
}};
// clang-format on

constexpr bool rows_follow_the_enum() {
  for (size_t i = 0; i < kOps.size(); ++i) {
    if (kOps[i].op != static_cast<ScalarOp>(i)) return false;
  }
  return kOps.back().op == ScalarOp::unit;
}
static_assert(rows_follow_the_enum());

}  // namespace

const ScalarOpInfo& scalar_op(ScalarOp op) { return kOps[static_cast<size_t>(op)]; }

}  // namespace scoria
