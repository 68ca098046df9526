#pragma once

#include "engine/compiler/lowering.h"

namespace scoria::gpu {

// Makes equal and independent operations instances of one launch. That batches the optimizer across tensors, and the
// query, key and value products. The workspace alive at once stays near the larger of the function's own most and
// `busiest_bytes`, which is raised to that.
void merge_launches(std::vector<UnplacedLaunch>& launches, const std::vector<Buffer>& buffers, int64_t& busiest_bytes);

}  // namespace scoria::gpu
