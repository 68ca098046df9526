#include <array>
#include <cmath>

#include "engine/graph/rules.h"

namespace scoria {
namespace {

DType type_of(const Operand& x) { return x.is_number ? x.number.dtype : x.tensor.dtype(); }

bool are_booleans(Tensor a, const Operand& b) { return a.dtype() == DType::boolean && type_of(b) == DType::boolean; }

DType widen(DType so_far, DType next) {
  if (is_float(so_far) || is_float(next)) return DType::f32;
  return so_far == DType::i64 || next == DType::i64 ? DType::i64 : DType::i32;
}

Tensor as_tensor(const Operand& x, DType dtype) {
  if (!x.is_number) return x.tensor.to(dtype);
  if (dtype == DType::f32) return add_node(ops::Constant{x.number.value}, dtype, {}, {});
  if (std::abs(x.number.value) >= 0x1p31) reject("the integer {} does not fit 32 bits", x.number.value);
  return add_node(ops::Constant{x.number.value}, DType::i32, {}, {}).to(dtype);
}

// Element-wise nodes broadcast by themselves, so they can work on the smaller tensor behind a broadcast.
Tensor without_broadcast(Tensor x, size_t rank) {
  if (const Node node = node_of(x); node.is<ops::Broadcast>()) x = input_of(node, 0);
  Dims dims = dims_of(x);
  if (product(dims) == 1) return x.reshape({});
  dims.insert(dims.begin(), rank - dims.size(), 1);
  return x.reshape(to_shape(dims));
}

Tensor divide(const Operand& a, const Operand& b, Site site) {
  // A reciprocal is taken once, where a division would be made for each element.
  const bool reused = !a.is_number && is_float(a.tensor.dtype()) && a.tensor.numel() > 1;
  if (reused && b.is_number && std::isnormal(static_cast<float>(1 / b.number.value))) {
    return apply(ScalarOp::multiply, {a, 1 / b.number.value}, site);
  }
  return apply(ScalarOp::divide, {a, b}, site);
}

struct ScalarRules final : RulesOf<ops::Scalar> {
  using RulesOf::RulesOf;

  bool fits() const override {
    if (op.op > ScalarOp::unit) return false;
    const ScalarOpInfo& info = scalar_op(node);
    size_t operands = 1;
    while (std::string_view(info.formula).find(fmt::format("{{{}}}", operands)) != std::string_view::npos) ++operands;
    if (node.inputs.size() != operands) return false;
    const DType common = in(operands - 1).dtype;
    for (size_t i = 0; i < operands; ++i) {
      const bool is_condition = info.typing == Typing::selection && i == 0;
      if (in(i).dtype != (is_condition ? DType::boolean : common) || !broadcasts_to(in(i).shape, node.shape))
        return false;
    }
    switch (info.typing) {
      case Typing::floating:
        return common == DType::f32 && node.dtype == common;
      case Typing::comparison:
        return is_computed_in(common) && node.dtype == DType::boolean;
      case Typing::logical:
        return common == DType::boolean && node.dtype == common;
      case Typing::integral:
        return (common == DType::i32 || common == DType::i64) && node.dtype == common;
      case Typing::bits:
        return common == DType::i32 && node.dtype == DType::f32;
      case Typing::common:
      case Typing::selection:
        break;
    }
    return is_computed_in(common) && node.dtype == common;
  }

  Label label(size_t input, int axis) const override { return unless_broadcast(input, axis); }

  void differentiate(Backward& backward, Tensor y, Tensor dy) const override {
    const auto gradient = scalar_op(op.op).gradient;
    if (gradient == nullptr) return;
    const auto any = [&](size_t i) { return i < node.inputs.size() ? operand(i) : Tensor(); };
    for (int i = 0; i < std::ssize(node.inputs); ++i)
      backward.give(node, i, [&] { return sum_to(gradient({any(0), any(1), any(2), y, dy, i}), dims_of(any(i))); });
  }

  void evaluate(const Arrays& x, Array& out) const override {
    out.fill([&](const Dims& index) {
      std::array<double, 3> values{};
      for (size_t i = 0; i < x.size(); ++i) values.at(i) = x[i]->at(index);
      return scalar_op(op.op).reference(values[0], values[1], values[2]);
    });
  }
};

}  // namespace

SCORIA_RULES(Scalar, ScalarRules)

Tensor apply(ScalarOp op, std::initializer_list<Operand> operands, Site site) {
  const At at(site);
  const ScalarOpInfo& info = scalar_op(op);
  const auto wants_boolean = [&](const Operand& x) {
    return info.typing == Typing::logical || (info.typing == Typing::selection && &x == operands.begin());
  };
  DType common = info.typing == Typing::floating ? DType::f32 : DType::i32;
  Dims shape;
  for (const Operand& x : operands) {
    if (!x.is_number) shape = broadcast_shapes(shape, dims_of(x.tensor), info.name);
    if (!wants_boolean(x)) {
      common = widen(common, type_of(x));
    } else if (type_of(x) != DType::boolean) {
      reject("{}: needs a boolean, not {}; compare it with something first", info.name, name_of(type_of(x)));
    }
  }
  if (info.typing == Typing::integral && is_float(common))
    reject("{}: needs integers or booleans; compare floats with something first", info.name);
  std::vector<Tensor> inputs;
  Dims computed;
  for (const Operand& x : operands) {
    inputs.push_back(without_broadcast(wants_boolean(x) ? x.tensor : as_tensor(x, common), shape.size()));
    computed = broadcast_shapes(computed, dims_of(inputs.back()), info.name);
  }
  if (info.typing == Typing::comparison || info.typing == Typing::logical) common = DType::boolean;
  if (info.typing == Typing::bits) common = DType::f32;
  return add_node(ops::Scalar{op}, common, computed, inputs).expand(to_shape(shape));
}

Tensor full(const Shape& shape, Number value) {
  const At at(value.site);
  return as_tensor(value, value.dtype).expand(shape);
}

Tensor zeros_like(Tensor x, Site site) {
  const At at(site);
  return full(x.shape(), 0.0).to(x.dtype());
}

#define SCORIA_OPERATOR(symbol, expression)            \
  Tensor operator symbol(Tensor a, const Operand& b) { \
    const Site site = b.number.site;                   \
    return expression;                                 \
  }                                                    \
  Tensor operator symbol(Number a, Tensor b) {         \
    const Site site = a.site;                          \
    return expression;                                 \
  }
SCORIA_OPERATOR(+, apply(ScalarOp::add, {a, b}, site))
SCORIA_OPERATOR(-, apply(ScalarOp::subtract, {a, b}, site))
SCORIA_OPERATOR(*, apply(ScalarOp::multiply, {a, b}, site))
SCORIA_OPERATOR(/, divide(a, b, site))
SCORIA_OPERATOR(<, apply(ScalarOp::less, {a, b}, site))
SCORIA_OPERATOR(<=, apply(ScalarOp::less_equal, {a, b}, site))
SCORIA_OPERATOR(>, apply(ScalarOp::less, {b, a}, site))
SCORIA_OPERATOR(>=, apply(ScalarOp::less_equal, {b, a}, site))
SCORIA_OPERATOR(==, apply(ScalarOp::equal, {a, b}, site))
SCORIA_OPERATOR(!=, apply(ScalarOp::not_equal, {a, b}, site))

Tensor operator&(Tensor a, const Operand& b) {
  return apply(are_booleans(a, b) ? ScalarOp::both : ScalarOp::bit_and, {a, b}, b.number.site);
}
Tensor operator|(Tensor a, const Operand& b) {
  return apply(are_booleans(a, b) ? ScalarOp::either : ScalarOp::bit_or, {a, b}, b.number.site);
}
// A unary operator cannot learn its caller's line, so it keeps that of the operation before.
Tensor operator!(Tensor x) { return apply(ScalarOp::invert, {x}, Site(nullptr, 0)); }
Tensor operator-(Tensor x) { return apply(ScalarOp::negate, {x}, Site(nullptr, 0)); }

Tensor abs(Tensor x, Site site) { return apply(ScalarOp::abs, {x}, site); }
Tensor sign(Tensor x, Site site) { return apply(ScalarOp::sign, {x}, site); }
Tensor floor(Tensor x, Site site) { return apply(ScalarOp::floor, {x}, site); }
Tensor square(Tensor x, Site site) { return apply(ScalarOp::square, {x}, site); }
Tensor sqrt(Tensor x, Site site) { return apply(ScalarOp::sqrt, {x}, site); }
Tensor rsqrt(Tensor x, Site site) { return apply(ScalarOp::rsqrt, {x}, site); }
Tensor exp(Tensor x, Site site) { return apply(ScalarOp::exp, {x}, site); }
Tensor log(Tensor x, Site site) { return apply(ScalarOp::log, {x}, site); }
Tensor sin(Tensor x, Site site) { return apply(ScalarOp::sin, {x}, site); }
Tensor cos(Tensor x, Site site) { return apply(ScalarOp::cos, {x}, site); }
Tensor tanh(Tensor x, Site site) { return apply(ScalarOp::tanh, {x}, site); }
Tensor sigmoid(Tensor x, Site site) { return apply(ScalarOp::sigmoid, {x}, site); }
Tensor erf(Tensor x, Site site) { return apply(ScalarOp::erf, {x}, site); }
Tensor relu(Tensor x, Site site) { return apply(ScalarOp::relu, {x}, site); }
Tensor pow(Tensor base, const Operand& exponent) {
  return apply(ScalarOp::pow, {base, exponent}, exponent.number.site);
}
Tensor pow(Number base, Tensor exponent) { return apply(ScalarOp::pow, {base, exponent}, base.site); }
Tensor maximum(const Operand& a, const Operand& b) { return apply(ScalarOp::maximum, {a, b}, b.number.site); }
Tensor minimum(const Operand& a, const Operand& b) { return apply(ScalarOp::minimum, {a, b}, b.number.site); }
Tensor floor_divide(Tensor a, const Operand& b) { return apply(ScalarOp::floor_divide, {a, b}, b.number.site); }

Tensor where(Tensor condition, const Operand& chosen, const Operand& otherwise) {
  return apply(ScalarOp::where, {condition, chosen, otherwise}, chosen.number.site);
}

Tensor clamp(Tensor x, const Operand& low, const Operand& high) {
  const At at(low.number.site);
  const Tensor raised = where(x < low, low, x);  // The gradient passes at the bounds too, as in PyTorch.
  return where(raised > high, high, raised);
}

Tensor remainder(Tensor a, const Operand& b) {
  const At at(b.number.site);
  return a - floor_divide(a, b) * b;
}

Tensor lerp(Tensor from, Tensor to, const Operand& weight) {
  const At at(weight.number.site);
  return from + (to - from) * weight;
}

}  // namespace scoria
