#pragma once

// Linear layers that multiply 8-bit floats, with the recipes of torchao's Float8Linear.

#include <cstdint>
#include <set>

#include "engine/compiler/plan.h"

namespace scoria::inline compiler {

struct Float8Options {
  enum class Scaling : uint8_t {
    tensorwise,          // One scale for each tensor. Output gradients are e5m2, and the rest e4m3.
    rowwise,             // A power of two for each line that a product sums along. All are e4m3.
    rowwise_with_gw_hp,  // Likewise, but weight gradients stay wide, and input gradients scale the weight as a whole.
  };
  Scaling scaling = Scaling::tensorwise;
  std::set<int> weights;  // Indices into Program::state. Experts' are scaled as `rowwise`, whatever the rest are.
  bool emulates = false;  // Even on a GPU that multiplies 8-bit floats.

  bool is_native_on(const Target& target) const {
    return !emulates && target.gpu && target.gpu->family.has_float8_matrix_unit;
  }
};

// Scales both operands of the layers' products so that their largest sizes fill an 8-bit type, rounds them to it, and
// scales the results back. To emulate, it widens the operands again, which is exact. The function must be simplified.
Function use_float8(const Function& function, const Float8Options& options, DType precision, const Target& target);

}  // namespace scoria::inline compiler
