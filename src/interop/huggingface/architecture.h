#pragma once

#include <array>
#include <map>

#include "base/files.h"
#include "base/json.h"

namespace scoria::huggingface {

constexpr const char* kOriginalContext = "original_max_position_embeddings";

enum class Family : uint8_t { llama, qwen3, qwen3_moe, deepseek_v3, gpt_oss, llama4, qwen2, mistral, gemma3, gpt2 };

struct FamilyNames {
  const char *model_type, *model_class, *recipe;
};
constexpr std::array<FamilyNames, 10> kFamilies{{{"llama", "LlamaForCausalLM", "llama"},
                                                 {"qwen3", "Qwen3ForCausalLM", "llama"},
                                                 {"qwen3_moe", "Qwen3MoeForCausalLM", "qwen3_moe"},
                                                 {"deepseek_v3", "DeepseekV3ForCausalLM", "deepseek_v3"},
                                                 {"gpt_oss", "GptOssForCausalLM", "gpt_oss"},
                                                 {"llama4_text", "Llama4ForCausalLM", "llama4"},
                                                 {"qwen2", "Qwen2ForCausalLM", "llama"},
                                                 {"mistral", "MistralForCausalLM", "llama"},
                                                 {"gemma3_text", "Gemma3ForCausalLM", "gemma3"},
                                                 {"gpt2", "GPT2LMHeadModel", "gpt2"}}};

// As Rotary in scoria/rotary.h.
struct RotaryScaling {
  static constexpr double kSlowsAll = 1e30;  // As `low` and `high`, for linear scaling.

  double factor = 1, low = 1, high = 4;
  int64_t context = 8192;
  bool is_yarn = false, truncates = true;
  double gain = 1;
  double of_all_channels = 0;  // DeepSeek's mscale_all_dim, which also scales those that do not turn.
};

// A letter for each layer: those of `start`, and then `period` over and over.
struct LayerPattern {
  std::string start, period;

  std::string of(int64_t layers) const;
};

// The recipes explain these.
struct Experts {
  int64_t count = 0, active = 0, width = 0, shared = 0;
  bool sigmoid = false, normalizes = true;
  double scale = 1;
  int64_t groups = 1, open_groups = 1;
  LayerPattern layers{"", "E"};
  double swiglu_limit = 7;
};

struct LatentAttention {
  int64_t query_rank = 0, key_rank = 0, rotary_dim = 0, value_dim = 0;
  bool pairs_neighbours = true;
};

struct LocalAttention {
  LayerPattern layers{"", "L"};
  int64_t span = 0;
  double temperature_rate = 0;
  int64_t temperature_span = 8192;
  double theta = 10000;  // Gemma's local layers have their own, with no scaling.
};

// A model of one of those recipes.
struct Architecture {
  int64_t dim = 0, layers = 0, heads = 0, kv_heads = 0, head_dim = 0, hidden_dim = 0, vocab = 0;
  double rope_theta = 0, norm_eps = 0;
  Family family = Family::llama;
  bool qk_norm = false, tied = false;
  RotaryScaling scaling;
  Experts experts;
  LatentAttention latent;
  LocalAttention local;
  int64_t mtp_depth = 0;  // Blocks after the last, which only training uses.
  int64_t longest_context = 131072;
  double score_divisor = 0, logit_cap = 0;  // Gemma's.
  bool has_dropout = false;                 // Which training here leaves out.
  bool masks_documents = false;
  bool is_debug = false;                       // It may take whatever tokenizer there is.
  std::array<int64_t, 2> fp8_block{128, 128};  // That shares a scale, where weights are stored in 8 bits.
  Path config_file;                            // Hugging Face's, if it came from one.
  std::string weights_dtype;                   // That file's dtype or torch_dtype, if it has one.

  const FamilyNames& names() const { return kFamilies.at(static_cast<size_t>(family)); }
  bool is_mixture() const { return experts.count > 0; }
  bool has_biases() const { return family == Family::gpt_oss || family == Family::qwen2 || family == Family::gpt2; }
  // Those that decide what the weights compute.
  std::map<std::string, std::string> hypers() const;
  // YaRN is turned on by editing a config, which leaves max_position_embeddings as it was.
  int64_t reach() const;
  // Of a dense model, as torchtitan counts them.
  double flops_per_token(int64_t seq_len) const;
  // Hugging Face's config.json.
  Json config() const;
};

// Refuses a model of another kind, and names what makes it one.
Architecture architecture_in(const Path& config_file);
// Why its sizes do not fit each other. Empty if they do.
std::string fault_of(const Architecture& model);

}  // namespace scoria::huggingface
