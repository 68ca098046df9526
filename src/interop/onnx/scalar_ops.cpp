#include "interop/onnx/scalar_ops.h"

#include <map>

#include "base/error.h"
#include "engine/graph/scalar_ops.h"

namespace scoria::onnx {
namespace {

using S = ScalarOp;

const std::map<ScalarOp, const char*> kOperators{
    {S::add, "Add"},           {S::subtract, "Sub"}, {S::multiply, "Mul"},     {S::divide, "Div"},
    {S::maximum, "Max"},       {S::minimum, "Min"},  {S::pow, "Pow"},          {S::negate, "Neg"},
    {S::abs, "Abs"},           {S::sign, "Sign"},    {S::floor, "Floor"},      {S::round, "Round"},
    {S::sqrt, "Sqrt"},         {S::exp, "Exp"},      {S::log, "Log"},          {S::sin, "Sin"},
    {S::cos, "Cos"},           {S::tanh, "Tanh"},    {S::sigmoid, "Sigmoid"},  {S::erf, "Erf"},
    {S::both, "Mul"},          {S::either, "Max"},   {S::bit_or, "BitwiseOr"}, {S::bit_and, "BitwiseAnd"},
    {S::bit_xor, "BitwiseXor"}};

// Div rounds integers towards zero, while Mod has the divisor's sign.
Value floor_quotient(GraphText& g, const Value& a, const Value& b) {
  return g.op("Div", {g.op("Sub", {a, g.op("Mod", {a, b})}), b});
}

// BitShift takes only unsigned types, so a shift is by a power of two. That of 63 is the least int64.
Value shifted(GraphText& g, bool is_left, DType dtype, const Value& a, const Value& b) {
  const Value wide = g.cast(a, kInt64), count = g.cast(b, kInt64),
              bounded = g.op("Clip", {count, g.int64(0), g.int64(63)});
  Dims powers;
  for (int bit = 0; bit < 64; ++bit)
    powers.push_back(is_left || bit < 63 ? static_cast<int64_t>(1ULL << bit) : INT64_MAX);
  const Value in_range = g.op("Equal", {bounded, count});
  const Value power =
      g.op("Where", {in_range, g.op("Gather", {g.list(powers), bounded}), g.int64(is_left ? 0 : INT64_MAX)});
  return g.cast(is_left ? g.op("Mul", {wide, power}) : floor_quotient(g, wide, power), held_as(dtype));
}

// These work on the unsigned 32 bits, in int64.
Value low_word(GraphText& g, const Value& x) { return g.op("BitwiseAnd", {x, g.int64(0xffffffff)}); }

Value mixed(GraphText& g, Value x) {
  for (const auto& [shift, factor] : {std::pair<int, int64_t>{16, 0x85ebca6b}, {13, 0xc2b2ae35}, {16, 1}}) {
    x = g.op("BitwiseXor", {x, g.op("Div", {x, g.int64(1 << shift)})});
    x = low_word(g, g.op("Mul", {x, g.int64(static_cast<int32_t>(factor))}));
  }
  return x;
}

// Kahan's: the error that rounding leaves in u is divided out again.
Value log_of_one_plus(GraphText& g, const Value& x) {
  const Value one = g.number(1), u = g.op("Add", {x, one}), rounded = g.op("Sub", {u, one}), plain = g.op("Log", {u});
  const Value corrected = g.op("Mul", {plain, g.op("Div", {x, rounded})});
  return g.op("Where", {g.op("Equal", {u, one}), x, g.op("Where", {g.op("Equal", {x, rounded}), plain, corrected})});
}

// Near zero, e^x - 1 = 2 e^(x / 2) sinh(x / 2) has no cancellation.
Value exponential_less_one(GraphText& g, const Value& x) {
  const Value half = g.op("Mul", {x, g.number(0.5)}), one = g.number(1);
  const Value near = g.op("Mul", {g.op("Mul", {g.op("Exp", {half}), g.op("Sinh", {half})}), g.number(2)});
  return g.op("Where", {g.op("Less", {g.op("Abs", {x}), one}), near, g.op("Sub", {g.op("Exp", {x}), one})});
}

}  // namespace

Value translate_scalar_op(GraphText& g, ScalarOp op, DType dtype, const std::vector<Value>& operands) {
  if (kOperators.contains(op)) return g.op(kOperators.at(op), operands);
  const Value &a = operands[0], &b = operands.back();
  switch (op) {
    case S::floor_divide:
      return is_float(dtype) ? g.op("Floor", {g.op("Div", operands)}) : floor_quotient(g, a, b);
    case S::square:
      return g.op("Mul", {a, a});
    case S::rsqrt:
      return g.op("Reciprocal", {g.op("Sqrt", {a})});
    case S::expm1:
      return exponential_less_one(g, a);
    case S::log1p:
      return log_of_one_plus(g, a);
    case S::relu:
      return is_float(dtype) ? g.op("Relu", {a}) : g.op("Max", {a, g.number(0, dtype)});
    case S::less:
      return g.cast(g.op("Less", operands), kInt32);
    case S::less_equal:
      return g.cast(g.op("LessOrEqual", operands), kInt32);
    case S::equal:
      return g.cast(g.op("Equal", operands), kInt32);
    case S::not_equal:
      return g.cast(g.op("Not", {g.op("Equal", operands)}), kInt32);
    case S::invert:
      return g.op("Sub", {g.number(1, dtype), a});
    case S::shift_left:
    case S::shift_right:
      return shifted(g, op == S::shift_left, dtype, a, b);
    case S::where:
      return g.op("Where", {g.cast(a, kBool), operands[1], b});
    case S::hash: {
      const Value counter = mixed(g, low_word(g, g.op("Add", {g.cast(b, kInt64), g.int64(0x9e3779b9)})));
      return g.cast(mixed(g, g.op("BitwiseXor", {counter, low_word(g, g.cast(a, kInt64))})), kInt32);
    }
    case S::unit: {
      const Value high = g.cast(g.op("Div", {low_word(g, g.cast(a, kInt64)), g.int64(1 << 9)}), kFloat);
      return g.op("Mul", {g.op("Add", {high, g.number(0.5)}), g.number(0x1p-23)});
    }
    default:
      fail("the operation {} has no form in ONNX", scalar_op(op).name);
  }
}

Value translate_cast(GraphText& g, const Value& x, DType from, DType to) {
  if (to == DType::boolean) return g.cast(g.cast(x, kBool), kInt32);
  Value held = held_as(from) == held_as(to) ? x : g.cast(x, held_as(to));
  if (to != DType::bf16 && to != DType::f16) return held;
  return g.cast(g.cast(held, to == DType::bf16 ? kBfloat16 : kFloat16), kFloat);
}

}  // namespace scoria::onnx
