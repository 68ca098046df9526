#pragma once

// DeepSeek-V3 and Qwen3 are published in 8-bit floats, and gpt-oss in 4-bit ones. Both are widened as they are read.

#include <memory>

#include "interop/huggingface/architecture.h"
#include "train/stored_tensors.h"

namespace scoria::huggingface {

// `coded` holds the same files as `tensors`.
void decode_quantized(const Architecture& model, const std::shared_ptr<const StoredTensors>& coded,
                      StoredTensors& tensors);

}  // namespace scoria::huggingface
