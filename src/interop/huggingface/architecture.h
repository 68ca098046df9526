#pragma once

#include "base/json.h"
#include "train/stored_tensors.h"

namespace scoria::huggingface {

constexpr const char* kIsMixture = "it is a mixture of experts, and those are not supported yet";

// As Rotary in recipes/llama.cpp.
struct RotaryScaling {
  double factor = 1, low = 1, high = 4;
  int64_t context = 8192;
  bool is_yarn = false, truncates = true;
  double gain = 1;
};

// A model of recipes/llama.cpp.
struct Architecture {
  int64_t dim = 0, layers = 0, heads = 0, kv_heads = 0, head_dim = 0, hidden_dim = 0, vocab = 0;
  double rope_theta = 0, norm_eps = 0;
  bool is_qwen = false, tied = false;
  RotaryScaling scaling;
  int64_t longest_context = 131072;
  bool masks_documents = false;
  bool is_debug = false;      // It may take whatever tokenizer there is.
  Path config_file;           // Hugging Face's, if it came from one.
  std::string weights_dtype;  // That file's dtype or torch_dtype, if it has one.

  std::map<std::string, std::string> hypers() const;
  // YaRN is turned on by editing a config, which leaves max_position_embeddings as it was.
  int64_t reach() const;
  // As torchtitan counts them.
  double flops_per_token(int64_t seq_len) const;
  // Hugging Face's config.json.
  Json config() const;
};

// Refuses a model of another kind, and names what makes it one.
Architecture architecture_in(const Path& config_file);
// For weights that the model has no place for, since loading would pass over them.
void require_no_spare_weights(const Architecture& model, const StoredTensors& tensors, const Path& place);

}  // namespace scoria::huggingface
