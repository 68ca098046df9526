#pragma once

// Finds, in a differentiated function, the matmuls of the layers that multiply by a piece of state.

#include <cstdint>
#include <map>

#include "engine/graph/graph.h"

namespace scoria::inline compiler {

struct LinearProduct {
  enum class Kind : uint8_t { output, input_gradient, weight_gradient };
  Kind kind = Kind::output;
  int weight = 0;  // Index into Program::state.
  // The operand that flows through the layer: its input for the output, and else the output's gradient. The other one
  // is the weight, or for the weight's gradient the input.
  int flowing = 0;
};

// By matmul.
std::map<NodeId, LinearProduct> find_linear_products(const Function& function);

}  // namespace scoria::inline compiler
