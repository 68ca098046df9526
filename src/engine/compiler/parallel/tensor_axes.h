#pragma once

#include "engine/graph/graph.h"

namespace scoria::inline compiler {

// For each piece of state, the axis that tensor parallelism of this degree cuts, or kWhole. What a recipe has stated
// stands. `function` is a simplified one that has the model's forward pass.
std::vector<int> choose_tensor_axes(const Program& program, const Function& function, int degree,
                                    bool cuts_experts = true);

}  // namespace scoria::inline compiler
