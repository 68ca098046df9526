#include "interop/torchtitan/flavors.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/text.h"
#include "interop/huggingface/hub.h"

namespace scoria::torchtitan {
namespace {

constexpr int64_t kLlamaVocab = 128256, kQwenVocab = 151936;

Architecture llama(int64_t dim, int64_t layers, int64_t heads, int64_t kv_heads, int64_t hidden,
                   int64_t vocab = kLlamaVocab) {
  return {dim,    layers, heads,         kv_heads, dim / heads, hidden,       vocab,
          500000, 1e-5,   Family::llama, false,    false,       {.factor = 8}};
}

Architecture with_tied_head(Architecture model) {
  model.tied = true;
  return model;
}

Architecture qwen(int64_t dim, int64_t layers, int64_t heads, int64_t hidden, bool tied, int64_t vocab = kQwenVocab) {
  return {dim, layers, heads, 8, 128, hidden, vocab, 1e6, 1e-6, Family::qwen3, true, tied};
}

Architecture qwen_moe(Architecture model, int64_t kv_heads, int64_t experts, double theta = 1e6) {
  model.family = Family::qwen3_moe;
  model.kv_heads = kv_heads;
  model.rope_theta = theta;
  model.experts = {experts, 8, model.hidden_dim};
  return model;
}

RotaryScaling yarn(double factor) { return {factor, 1, 32, 4096, /*is_yarn=*/true}; }

// The smaller two have the sigmoid routers of torchtitan 0.4, which transformers can load.
Architecture deepseek(int64_t dim, int64_t layers, int64_t heads, int64_t hidden, int64_t vocab, int64_t query_rank,
                      const Experts& experts) {
  Architecture model{dim, layers, heads, heads, 128, hidden, vocab, 10000, 1e-5, Family::deepseek_v3};
  model.scaling = yarn(40);
  model.scaling.of_all_channels = query_rank > 0 ? 1 : 0.7;
  model.experts = experts;
  model.latent = {query_rank, 512, 64, 128};
  model.longest_context = 163840;
  model.masks_documents = vocab > kDebugVocab;
  return model;
}

Architecture gpt_oss(int64_t dim, int64_t layers, int64_t experts, int64_t vocab) {
  Architecture model{dim, layers, 64, 8, 64, 2880, vocab, 150000, 1e-5, Family::gpt_oss};
  model.scaling = yarn(32);
  model.scaling.truncates = false;
  model.scaling.gain = 1 + 0.1 * std::log(32.0);
  model.experts = {experts, 4, 2880};
  model.local = {{"", "LG"}, 128};
  model.masks_documents = true;
  return model;
}

Architecture llama4(Architecture model, int64_t experts, int64_t width, const char* feeds, double factor) {
  model.family = Family::llama4;
  model.scaling = factor == 1 ? RotaryScaling() : RotaryScaling{factor, 1, 1};
  model.experts = {.count = experts, .active = 1, .width = width, .normalizes = false, .layers = {"", feeds}};
  return model;
}

Architecture with_chunks(Architecture model, int64_t span) {
  model.local = {{"", "GLLL"}, span};
  model.masks_documents = true;
  return model;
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
  if (name == "deepseek_v3") {
    const LayerPattern after_one{"D", "E"};
    const Architecture small =
        deepseek(256, 6, 16, 1024, kDebugVocab, 0, {8, 3, 256, 2, true, true, 1, 1, 1, after_one});
    return {
        {"debugmodel", small},
        {"debugmodel_flex_attn", small},
        {"16B", deepseek(2048, 27, 16, 10944, 102400, 0, {64, 6, 1408, 2, true, true, 1, 1, 1, after_one})},
        {"236B", deepseek(5120, 60, 128, 12288, 102400, 1536, {160, 6, 1536, 2, false, false, 16, 8, 3, after_one})},
        {"671B", deepseek(7168, 61, 128, 18432, 129280, 1536, {256, 8, 2048, 1, true, true, 2.5, 8, 4, {"DDD", "E"}})}};
  }
  if (name == "gpt_oss") {
    return {{"debugmodel", gpt_oss(256, 4, 8, kDebugVocab)},
            {"20b", gpt_oss(2880, 24, 32, 201088)},
            {"120b", gpt_oss(2880, 36, 128, 201088)}};
  }
  if (name == "llama4") {
    const Architecture large = llama(5120, 48, 40, 8, 16384, 202048), small = llama4(debug, 8, 512, "DE", 16),
                       scout = llama4(large, 16, 8192, "E", 16), maverick = llama4(large, 128, 8192, "DE", 1);
    return {{"debugmodel", small},  {"debugmodel_irope", with_chunks(small, 256)},
            {"17bx16e", scout},     {"17bx16e_irope", with_chunks(scout, 8192)},
            {"17bx128e", maverick}, {"17bx128e_irope", with_chunks(maverick, 8192)}};
  }
  return {{"debugmodel", qwen(256, 8, 16, 3072, true, kDebugVocab)},
          {"debugmodel_non_fused_qkv", qwen(256, 8, 16, 3072, true, kDebugVocab)},
          {"0.6B", qwen(1024, 28, 16, 3072, true)},
          {"1.7B", qwen(2048, 28, 16, 6144, true)},
          {"4B", qwen(2560, 36, 32, 9728, true)},
          {"8B", qwen(4096, 36, 32, 12288, false)},
          {"14B", qwen(5120, 40, 40, 17408, false)},
          {"32B", qwen(5120, 64, 64, 25600, false)},
          {"debugmodel_moe", qwen_moe(qwen(256, 8, 16, 768, false, kDebugVocab), 8, 64)},
          {"30B-A3B", qwen_moe(qwen(2048, 48, 32, 768, false), 4, 128)},
          {"235B-A22B", qwen_moe(qwen(4096, 94, 64, 1536, false), 4, 128, 5e6)}};
}

Architecture named_flavor(const JobConfig& config) {
  const std::string &name = config.text("model.name"), &flavor = config.text("model.flavor");
  constexpr std::array kModels{"llama3", "qwen3", "deepseek_v3", "gpt_oss", "llama4"};
  if (std::ranges::count(kModels, name) == 0)
    config.reject("model.name", "the models are {}", fmt::join(kModels, ", "));
  std::vector<std::string> names;
  for (auto [known, model] : flavors_of(name)) {
    names.push_back(known);
    if (lower_case(known) != lower_case(flavor)) continue;
    model.is_debug = known.starts_with("debugmodel");
    model.masks_documents |= known.find("_flex") != std::string::npos || known.find("_varlen") != std::string::npos;
    return model;
  }
  config.reject("model.flavor", "{} has {}; or name a Hugging Face config.json, or its folder", name,
                fmt::join(names, ", "));
}

void resize(const JobConfig& config, Architecture& model) {
  const auto take = [&](const char* key, int64_t& size, bool has_it = true) {
    const std::optional<int64_t> given = config.optional_integer(key);
    if (given && !has_it) config.reject(key, "a model of the type {} has no such size", model.names().model_type);
    size = given.value_or(size);
  };
  const bool is_deepseek = model.family == Family::deepseek_v3;
  take("model.dim", model.dim);
  take("model.n_layers", model.layers);
  take("model.n_heads", model.heads);
  take("model.n_kv_heads", model.kv_heads);
  take("model.head_dim", model.head_dim);
  take("model.hidden_dim", model.hidden_dim);
  take("model.vocab_size", model.vocab);
  take("model.num_experts", model.experts.count, model.is_mixture());
  take("model.top_k", model.experts.active, model.is_mixture());
  take("model.moe_hidden_dim", model.experts.width, model.is_mixture());
  take("model.attention_span", model.local.span, model.local.span > 0);
  take("model.q_lora_rank", model.latent.query_rank, is_deepseek);
  take("model.kv_lora_rank", model.latent.key_rank, is_deepseek);
  take("model.num_expert_groups", model.experts.groups, is_deepseek);
  take("model.num_limited_groups", model.experts.open_groups, is_deepseek);
  // A published config names the depth even where the weights for it are left out.
  model.mtp_depth = 0;
  take("model.num_mtp_layers", model.mtp_depth, is_deepseek);
  if (!is_deepseek) return;
  model.kv_heads = model.heads;
  if (!config.optional_integer("model.head_dim")) return;
  model.latent.value_dim = model.head_dim;
  model.latent.rotary_dim = model.head_dim / 2;
}

}  // namespace

Architecture architecture_of(const JobConfig& config) {
  const std::string& named = config.text("model.flavor");
  const Path flavor = named.ends_with(".json") ? Path(named) : model_place(named);
  std::error_code error;
  // A folder that happens to be called 8B is no reason to leave the table.
  const bool is_folder = flavor.has_parent_path() && std::filesystem::is_directory(flavor, error);
  Architecture model = is_folder || lower_case(flavor.extension()) == ".json"
                           ? architecture_in(is_folder ? flavor / "config.json" : flavor)
                           : named_flavor(config);
  resize(config, model);
  if (config.is_given("model.mask_documents")) model.masks_documents = config.flag("model.mask_documents");
  if (model.heads % model.kv_heads != 0)
    config.reject("model.flavor", "its {} key heads do not divide its {} heads; set model.n_kv_heads", model.kv_heads,
                  model.heads);
  if (const std::string fault = fault_of(model); !fault.empty()) config.reject("model.flavor", "{}", fault);
  return model;
}

std::string torchtitan_name_of_linear(const std::string& parameter) {
  if (parameter == "lm_head.weight") return "output";
  static const std::vector<std::pair<std::string, std::string>> kNames{{"q_proj", "attention.wq"},
                                                                       {"k_proj", "attention.wk"},
                                                                       {"v_proj", "attention.wv"},
                                                                       {"o_proj", "attention.wo"},
                                                                       {"q_a_proj", "attention.wq_a"},
                                                                       {"q_b_proj", "attention.wq_b"},
                                                                       {"kv_a_proj_with_mqa", "attention.wkv_a"},
                                                                       {"kv_b_proj", "attention.wkv_b"},
                                                                       {"eh_proj", "eh_proj"},
                                                                       {"gate_proj", "w1"},
                                                                       {"down_proj", "w2"},
                                                                       {"up_proj", "w3"}};
  const char* of_gated =
      parameter.find(".shared_expert") != std::string::npos ? "moe.shared_experts." : "feed_forward.";
  for (const auto& [ours, theirs] : kNames) {
    if (parameter.ends_with("." + ours + ".weight"))
      return fmt::format("layers.{}.{}{}", split(parameter, '.').at(2), theirs[0] == 'w' ? of_gated : "", theirs);
  }
  return "";
}

}  // namespace scoria::torchtitan
