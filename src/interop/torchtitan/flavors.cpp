#include "interop/torchtitan/flavors.h"

#include <fmt/ranges.h>

#include "base/text.h"

namespace scoria::torchtitan {
namespace {

constexpr int64_t kLlamaVocab = 128256, kQwenVocab = 151936;

Architecture llama(int64_t dim, int64_t layers, int64_t heads, int64_t kv_heads, int64_t hidden,
                   int64_t vocab = kLlamaVocab) {
  return {dim, layers, heads, kv_heads, dim / heads, hidden, vocab, 500000, 1e-5, false, false, {.factor = 8}};
}

Architecture with_tied_head(Architecture model) {
  model.tied = true;
  return model;
}

Architecture qwen(int64_t dim, int64_t layers, int64_t heads, int64_t hidden, bool tied, int64_t vocab = kQwenVocab) {
  return {dim, layers, heads, 8, 128, hidden, vocab, 1e6, 1e-6, true, tied};
}

using Flavors = std::vector<std::pair<std::string, Architecture>>;

Flavors flavors_of(const std::string& name) {
  const Architecture debug = llama(256, 6, 16, 16, 768, kDebugVocab);
  if (name == "llama3") {
    const Architecture small = llama(4096, 32, 32, 8, 14336);
    return {{"debugmodel", debug},
            {"debugmodel_flex_attn", debug},
            {"debugmodel_varlen_attn", debug},
            {"1B", with_tied_head(llama(2048, 16, 32, 8, 8192))},
            {"3B", with_tied_head(llama(3072, 28, 24, 8, 8192))},
            {"8B", small},
            {"8B_flex", small},
            {"8B_varlen", small},
            {"70B", llama(8192, 80, 64, 8, 28672)},
            {"405B", llama(16384, 126, 128, 8, 53248)}};
  }
  return {{"debugmodel", qwen(256, 8, 16, 3072, true, kDebugVocab)},
          {"0.6B", qwen(1024, 28, 16, 3072, true)},
          {"1.7B", qwen(2048, 28, 16, 6144, true)},
          {"4B", qwen(2560, 36, 32, 9728, true)},
          {"8B", qwen(4096, 36, 32, 12288, false)},
          {"14B", qwen(5120, 40, 40, 17408, false)},
          {"32B", qwen(5120, 64, 64, 25600, false)}};
}

Architecture named_flavor(const JobConfig& config) {
  const std::string &name = config.text("model.name"), &flavor = config.text("model.flavor");
  if (name == "deepseek_v3" || name == "llama4" || name == "gpt_oss") config.reject("model.name", "{}", kIsMixture);
  if (name != "llama3" && name != "qwen3") config.reject("model.name", "the models are llama3 and qwen3");
  if (flavor.ends_with("_moe") || flavor.find("B-A") != std::string::npos)
    config.reject("model.flavor", "{}", kIsMixture);
  std::vector<std::string> names;
  for (auto [known, model] : flavors_of(name)) {
    names.push_back(known);
    if (lower_case(known) != lower_case(flavor)) continue;
    model.is_debug = known.starts_with("debugmodel");
    model.masks_documents = known.find("_flex") != std::string::npos || known.find("_varlen") != std::string::npos;
    return model;
  }
  config.reject("model.flavor", "{} has {}; or name a Hugging Face config.json, or its folder", name,
                fmt::join(names, ", "));
}

}  // namespace

Architecture architecture_of(const JobConfig& config) {
  const Path flavor = config.text("model.flavor");
  std::error_code error;
  // A folder that happens to be called 8B is no reason to leave the table.
  const bool is_folder = flavor.has_parent_path() && std::filesystem::is_directory(flavor, error);
  Architecture model = is_folder || lower_case(flavor.extension()) == ".json"
                           ? architecture_in(is_folder ? flavor / "config.json" : flavor)
                           : named_flavor(config);
  const auto resize = [&](const char* key, int64_t& size) { size = config.optional_integer(key).value_or(size); };
  resize("model.dim", model.dim);
  resize("model.n_layers", model.layers);
  resize("model.n_heads", model.heads);
  resize("model.n_kv_heads", model.kv_heads);
  resize("model.head_dim", model.head_dim);
  resize("model.hidden_dim", model.hidden_dim);
  resize("model.vocab_size", model.vocab);
  if (model.heads % model.kv_heads != 0)
    config.reject("model.flavor", "its {} key heads do not divide its {} heads; set model.n_kv_heads", model.kv_heads,
                  model.heads);
  if (model.head_dim % 2 != 0) config.reject("model.flavor", "its head size of {} must be even", model.head_dim);
  return model;
}

std::string torchtitan_name_of_linear(const std::string& parameter) {
  if (parameter == "lm_head.weight") return "output";
  static const std::map<std::string, std::string> kNames{
      {"self_attn.q_proj", "attention.wq"}, {"self_attn.k_proj", "attention.wk"}, {"self_attn.v_proj", "attention.wv"},
      {"self_attn.o_proj", "attention.wo"}, {"mlp.gate_proj", "feed_forward.w1"}, {"mlp.down_proj", "feed_forward.w2"},
      {"mlp.up_proj", "feed_forward.w3"}};
  for (const auto& [ours, theirs] : kNames) {
    if (parameter.ends_with(ours + ".weight")) return fmt::format("layers.{}.{}", split(parameter, '.').at(2), theirs);
  }
  return "";
}

}  // namespace scoria::torchtitan
