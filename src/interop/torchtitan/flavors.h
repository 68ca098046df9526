#pragma once

#include "interop/huggingface/architecture.h"
#include "interop/torchtitan/config.h"

namespace scoria::torchtitan {

// A job's models and weights are Hugging Face's.
using namespace huggingface;

constexpr int64_t kDebugVocab = 2048;

Architecture architecture_of(const JobConfig& config);
// "layers.0.attention.wq" for "model.layers.0.self_attn.q_proj.weight". Empty if it is no linear layer's weight.
std::string torchtitan_name_of_linear(const std::string& parameter);

}  // namespace scoria::torchtitan
