#pragma once

// Keeps fp16 gradients within their range, by the rule of PyTorch's GradScaler.

#include <scoria/workload.h>

#include <vector>

namespace scoria::bench {

// What the loss is multiplied by.
Tensor loss_scale();
// The gradients are those of the scaled loss. If one is not finite, all that `update` assigns keeps its old value, and
// the scale halves.
void update_unless_overflowed(const std::vector<Param>& scaled, Callback<void, Params> update);

}  // namespace scoria::bench
