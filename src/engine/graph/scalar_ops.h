#pragma once

#include <scoria/tensor.h>

#include "engine/graph/graph.h"

namespace scoria {

enum class ScalarOp : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  maximum,
  minimum,
  pow,
  negate,
  abs,
  sign,
  floor,
  round,
  square,
  sqrt,
  rsqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  sigmoid,
  erf,
  relu,
  less,
  less_equal,
  equal,
  not_equal,
  both,
  either,
  invert,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  where,
  hash,  // Mixes two i32 into one.
  unit,  // The bits of an i32 as a float strictly between 0 and 1.
};

// How the operands' types decide the result's.
enum class Typing : uint8_t {
  common,      // The widest of them.
  floating,    // f32.
  comparison,  // Compared in the widest; boolean.
  logical,     // Booleans only.
  integral,    // Integers only; the widest.
  selection,   // A boolean, then as `common`.
  bits,        // One i32; f32.
};

struct GradientArguments {
  Tensor a, b, c;  // The operands.
  Tensor y, dy;    // The result, and its gradient.
  int operand;     // Whose gradient is wanted.
};

struct ScalarOpInfo {
  ScalarOp op;
  const char* name;
  Typing typing;
  int cost;             // Roughly in additions.
  const char* formula;  // For generated kernels, over {0}, {1} and {2}. Functions are in kernels/common/maths.h.
  double (*reference)(double a, double b, double c);
  Tensor (*gradient)(const GradientArguments&);  // Null where it is zero.
};

const ScalarOpInfo& scalar_op(ScalarOp op);
inline const ScalarOpInfo& scalar_op(const Node& node) { return scalar_op(node.as<ops::Scalar>().op); }
inline bool is_scalar_op(const Node& node, ScalarOp op) { return node.is<ops::Scalar>() && scalar_op(node).op == op; }

}  // namespace scoria
