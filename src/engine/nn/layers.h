#pragma once

#include <scoria/nn.h>

namespace scoria {

// The inputs lie along the last axis.
Tensor linear_weight(Scope name, const Shape& shape, const LayerOptions& options);

}  // namespace scoria
