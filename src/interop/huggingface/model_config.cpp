// Reads Hugging Face's config.json.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "interop/huggingface/architecture.h"
#include "report/escape.h"

namespace scoria::huggingface {
namespace {

constexpr int64_t kMostLayers = 4096;

class ConfigReader {
 public:
  explicit ConfigReader(const Path& file) : file_(file) {
    const std::string text = read_text(file);
    try {
      json_ = parse_json(text);
    } catch (const Json::parse_error& error) {
      const std::string_view before = std::string_view(text).substr(0, error.byte - 1);
      refuse("{}:{}: it is not valid JSON", file.string(), 1 + std::ranges::count(before, '\n'));
    } catch (const Json::exception& error) {
      refuse("{}: it is not valid JSON: {}", file.string(), cause_of(error));
    }
    // Llama 4 and the larger Gemmas are published with a vision model round them.
    if (const std::string type = value(json_, "model_type", std::string()); type == "llama4" || type == "gemma3") {
      require("quantization_config", nullptr);
      json_ = value(json_, "text_config", Json::object());
      json_["model_type"] = type + "_text";
    }
  }

  Architecture read() const {
    const Family family = read_family();
    Architecture model = family == Family::gpt2 ? read_gpt2() : read_rotary_model(family);
    if (model.layers > kMostLayers) refuse("{}: a model may have at most {} layers", file_.string(), kMostLayers);
    model.config_file = file_;
    model.weights_dtype = value(json_, "dtype", value(json_, "torch_dtype", std::string()));
    read_quantization(model);
    if (family == Family::mistral) model.local.span = size_or_none("sliding_window", 4096);
    if (family == Family::gemma3) read_gemma3(model);
    if (family == Family::qwen3_moe) read_qwen3_moe(model);
    if (family == Family::deepseek_v3) read_deepseek(model);
    if (family == Family::gpt_oss) read_gpt_oss(model);
    if (family == Family::llama4) read_llama4(model);
    if (const std::string fault = fault_of(model); !fault.empty()) refuse("{}: {}", file_.string(), fault);
    return model;
  }

 private:
  // A key that is left out has transformers' default for the family.
  Architecture read_rotary_model(Family family) const {
    const bool is_gemma = family == Family::gemma3, is_later = family == Family::gpt_oss || family == Family::llama4;
    require("attention_bias", family == Family::gpt_oss);
    for (const char* key : {"mlp_bias", "use_sliding_window"}) require(key, false);
    require(is_gemma ? "hidden_activation" : "hidden_act", is_gemma ? "gelu_pytorch_tanh" : "silu");
    require("attention_dropout", 0);
    require("partial_rotary_factor", 1);
    for (const std::string& type : value(json_, "layer_types", std::vector<std::string>())) {
      if (!is_gemma && !is_later && type != "full_attention")
        refuse("{}: layer_types has '{}'; only full_attention is supported", file_.string(), one_line(type));
    }
    Architecture model{size("hidden_size"), size("num_hidden_layers"), size("num_attention_heads", is_gemma ? 8 : 0)};
    model.family = family;
    model.qk_norm = family == Family::qwen3 || family == Family::qwen3_moe || is_gemma;
    model.kv_heads = size("num_key_value_heads", is_later || family == Family::mistral     ? 8
                                                 : is_gemma || family == Family::qwen3_moe ? 4
                                                                                           : model.heads);
    model.head_dim = size("head_dim", family == Family::gpt_oss             ? 64
                                      : is_gemma                            ? 256
                                      : family == Family::qwen3 || is_later ? 128
                                                                            : model.dim / model.heads);
    model.hidden_dim = size("intermediate_size");
    model.vocab = size("vocab_size", is_gemma ? 262208 : 0);
    model.norm_eps = value(json_, "rms_norm_eps", is_later ? 1e-5 : 1e-6);
    model.tied = value(json_, "tie_word_embeddings", is_gemma);
    model.longest_context = size("max_position_embeddings", model.longest_context);
    read_rope(model);
    return model;
  }

  Architecture read_gpt2() const {
    if (value(json_, "activation_function", Json()) != "gelu_pytorch_tanh") require("activation_function", "gelu_new");
    require("scale_attn_weights", true);
    for (const char* key : {"scale_attn_by_inverse_layer_idx", "add_cross_attention"}) require(key, false);
    const int64_t dim = size("n_embd"), heads = size("n_head");
    if (dim % heads != 0) refuse("{}: n_head must divide n_embd", file_.string());
    Architecture model{dim, size("n_layer"), heads, heads, dim / heads, size("n_inner", 4 * dim), size("vocab_size")};
    model.family = Family::gpt2;
    model.norm_eps = value(json_, "layer_norm_epsilon", 1e-5);
    model.tied = value(json_, "tie_word_embeddings", true);
    model.longest_context = size("n_positions", 1024);
    for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"})
      model.has_dropout |= value(json_, key, 0.1) != 0;
    return model;
  }

  void read_gemma3(Architecture& model) const {
    require("use_bidirectional_attention", false);
    require("attn_logit_softcapping", nullptr);
    const std::vector<std::string> types = for_each_layer<std::string>(model, "layer_types");
    const int64_t period = size("sliding_window_pattern", size("_sliding_window_pattern", 6));
    model.local = {pattern_of(model, "LG",
                              [&](int64_t layer) {
                                return types.empty() ? (layer + 1) % period != 0 : types[layer] == "sliding_attention";
                              }),
                   size("sliding_window", 4096)};
    const Json rope = value(value(json_, "rope_parameters", Json::object()), "sliding_attention", Json::object());
    if (value(rope, "rope_type", std::string("default")) != "default")
      refuse("{}: the rope_type of sliding_attention must be default", file_.string());
    model.local.theta = value(rope, "rope_theta", value(json_, "rope_local_base_freq", 10000.0));
    model.score_divisor = value(json_, "query_pre_attn_scalar", 256.0);
    model.logit_cap = value(json_, "final_logit_softcapping", 0.0);
    if (model.score_divisor <= 0) refuse("{}: query_pre_attn_scalar must be positive", file_.string());
  }

  template <class T>
  T value(const Json& object, const char* key, const T& otherwise) const {
    try {
      return object.contains(key) && !object[key].is_null() ? object[key].get<T>() : otherwise;
    } catch (const Json::exception&) {
      refuse("{}: {} cannot be {}", file_.string(), key, last_line(to_text(object[key])));
    }
  }

  int64_t size(const char* key, int64_t otherwise = 0) const {
    const auto number = value(json_, key, static_cast<double>(otherwise));
    if (number < 1 || number > INT32_MAX || number != std::floor(number))
      refuse("{}: {} must be there, and be a positive whole number", file_.string(), key);
    return static_cast<int64_t>(number);
  }

  void require(const char* key, const Json& usual) const {
    if (value(json_, key, usual) != usual)
      refuse("{}: {} is {}; only {} is supported", file_.string(), key, last_line(to_text(json_[key])), to_text(usual));
  }

  // Where null or 0 means none.
  int64_t size_or_none(const char* key, int64_t otherwise) const {
    return !json_.contains(key) ? otherwise : value(json_, key, 0.0) == 0 ? 0 : size(key);
  }

  void read_quantization(Architecture& model) const {
    const Json scheme = value(json_, "quantization_config", Json::object());
    const std::string method = value(scheme, "quant_method", std::string());
    if (!scheme.empty() && method != "fp8" && method != "mxfp4")
      refuse("{}: its quantization_config has the method '{}'; only fp8 and mxfp4 can be read", file_.string(),
             one_line(method));
    model.fp8_block = value(scheme, "weight_block_size", model.fp8_block);
    if (std::ranges::min(model.fp8_block) < 1 || std::ranges::max(model.fp8_block) > INT32_MAX)
      refuse("{}: weight_block_size must be two positive numbers", file_.string());
  }

  Family read_family() const {
    const std::string type = value(json_, "model_type", std::string());
    std::vector<std::string> known;
    for (const FamilyNames& names : kFamilies) {
      if (type == names.model_type) return static_cast<Family>(known.size());
      known.emplace_back(names.model_type);
    }
    refuse("{}: model_type is '{}'; it must be one of {}", file_.string(), one_line(type), fmt::join(known, ", "));
  }

  template <class IsFirst>
  static LayerPattern pattern_of(const Architecture& model, const char* letters, IsFirst is_first) {
    std::string all;
    for (int64_t layer = 0; layer < model.layers; ++layer) all += letters[is_first(layer) ? 0 : 1];
    return {"", all};
  }

  template <class T>
  std::vector<T> for_each_layer(const Architecture& model, const char* key) const {
    std::vector<T> values = value(json_, key, std::vector<T>());
    if (!values.empty() && std::ssize(values) < model.layers)
      refuse("{}: {} has {} entries, for {} layers", file_.string(), key, values.size(), model.layers);
    return values;
  }

  // transformers takes the count under two names.
  Experts read_experts(const char* count, const char* width) const {
    const char* key = json_.contains(count)           ? count
                      : json_.contains("num_experts") ? "num_experts"
                                                      : "num_local_experts";
    return {size(key), size("num_experts_per_tok"), size(width)};
  }

  void read_qwen3_moe(Architecture& model) const {
    model.experts = read_experts("num_experts", "moe_intermediate_size");
    model.experts.normalizes = value(json_, "norm_topk_prob", false);
    const std::vector<int64_t> dense = value(json_, "mlp_only_layers", std::vector<int64_t>());
    model.experts.layers = pattern_of(model, "ED", [&, step = size("decoder_sparse_step", 1)](int64_t layer) {
      return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
    });
  }

  void read_deepseek(Architecture& model) const {
    require("moe_layer_freq", 1);
    require("topk_method", "noaux_tc");
    require("num_key_value_heads", model.heads);
    Experts& experts = model.experts = read_experts("n_routed_experts", "moe_intermediate_size");
    experts.shared = size_or_none("n_shared_experts", 1);
    experts.sigmoid = value(json_, "scoring_func", std::string()) != "softmax";
    if (experts.sigmoid) require("scoring_func", "sigmoid");
    experts.normalizes = value(json_, "norm_topk_prob", !json_.contains("norm_topk_prob"));
    experts.scale = value(json_, "routed_scaling_factor", 2.5);
    experts.groups = std::max<int64_t>(size_or_none("n_group", 8), 1);
    experts.open_groups = std::max<int64_t>(size_or_none("topk_group", 4), 1);
    experts.layers.start.assign(std::min(size_or_none("first_k_dense_replace", 3), model.layers), 'D');
    model.head_dim = size("qk_nope_head_dim", 128);
    model.latent = {size_or_none("q_lora_rank", 1536), size("kv_lora_rank", 512), size("qk_rope_head_dim", 64),
                    size("v_head_dim", 128), value(json_, "rope_interleave", true)};
    model.mtp_depth = size_or_none("num_nextn_predict_layers", 0);
  }

  void read_gpt_oss(Architecture& model) const {
    require("swiglu_alpha", 1.702);
    model.experts = read_experts("num_local_experts", "intermediate_size");
    model.experts.swiglu_limit = value(json_, "swiglu_limit", 7.0);
    const std::vector<std::string> types = for_each_layer<std::string>(model, "layer_types");
    model.local = {
        pattern_of(model, "LG",
                   [&](int64_t layer) { return types.empty() ? layer % 2 == 0 : types[layer] == "sliding_attention"; }),
        size("sliding_window", 128)};
  }

  void read_llama4(Architecture& model) const {
    model.experts = read_experts("num_local_experts", "intermediate_size");
    model.experts.normalizes = false;
    model.hidden_dim = size("intermediate_size_mlp");
    model.qk_norm = value(json_, "use_qk_norm", true);
    const Json listed = value(json_, "moe_layers", Json());
    model.experts.layers = pattern_of(model, "ED", [&, step = size("interleave_moe_layer_step", 1)](int64_t layer) {
      return listed.is_null() ? (layer + 1) % step == 0 : std::ranges::count(listed, Json(layer)) > 0;
    });
    const std::vector<int> rotates = for_each_layer<int>(model, "no_rope_layers");
    const Json tunes = value(json_, "attn_temperature_tuning", Json(true));
    model.local = {pattern_of(model, "LG",
                              [&, step = size("no_rope_layer_interval", 4)](int64_t layer) {
                                return rotates.empty() ? (layer + 1) % step != 0 : rotates[layer] != 0;
                              }),
                   size_or_none("attention_chunk_size", 8192),
                   tunes == false || tunes == 0 ? 0 : value(json_, "attn_scale", 0.1), size("floor_scale", 8192)};
  }

  // transformers 5 has all of it under rope_parameters.
  void read_rope(Architecture& model) const {
    const bool is_gpt_oss = model.family == Family::gpt_oss;
    const Json usual = is_gpt_oss
                           ? Json{{"rope_type", "yarn"}, {"factor", 32}, {"truncate", false}, {kOriginalContext, 4096}}
                           : Json::object();
    const Json all = value(json_, "rope_scaling", value(json_, "rope_parameters", usual));
    const Json rope = value(all, "full_attention", all);
    const double theta = is_gpt_oss                       ? 150000
                         : model.family == Family::llama4 ? 500000
                         : model.family == Family::gemma3 ? 1e6
                                                          : 10000;
    if (value(rope, "partial_rotary_factor", 1.0) != 1)
      refuse("{}: only a partial_rotary_factor of 1 is supported", file_.string());
    model.rope_theta = value(rope, "rope_theta", value(json_, "rope_theta", theta));
    const std::string type = value(rope, "rope_type", value(rope, "type", std::string("default")));
    if (type == "default") return;
    if (type != "llama3" && type != "yarn" && type != "linear")
      refuse("{}: its rope_type is '{}'; only default, linear, llama3 and yarn are supported", file_.string(),
             one_line(type));
    model.scaling = type == "yarn" ? read_yarn(rope, model.longest_context) : read_llama3(rope);
    if (type == "linear") model.scaling.low = model.scaling.high = RotaryScaling::kSlowsAll;
    const RotaryScaling& scaling = model.scaling;
    if (model.rope_theta <= 1 || scaling.factor <= 0 || scaling.context < 1 || scaling.context > INT32_MAX)
      refuse("{}: rope_theta must be above 1, and the scaling's factor and original context positive", file_.string());
    if (scaling.is_yarn && (scaling.low <= 0 || scaling.high < scaling.low))
      refuse("{}: its beta_slow must lie between 0 and beta_fast", file_.string());
    if (model.family == Family::deepseek_v3) model.scaling.of_all_channels = value(rope, "mscale_all_dim", 0.0);
  }

  RotaryScaling read_llama3(const Json& rope) const {
    const RotaryScaling usual;
    return {value(rope, "factor", 8.0), value(rope, "low_freq_factor", usual.low),
            value(rope, "high_freq_factor", usual.high), value(rope, kOriginalContext, usual.context)};
  }

  // With transformers' defaults, where a 0 is as good as no value.
  RotaryScaling read_yarn(const Json& rope, int64_t longest_context) const {
    const auto nonzero = [&](const char* key, double otherwise) {
      const double number = value(rope, key, 0.0);
      return number != 0 ? number : otherwise;
    };
    const int64_t context = value(json_, kOriginalContext, value(rope, kOriginalContext, longest_context));
    const double factor = value(rope, "factor", static_cast<double>(longest_context) / static_cast<double>(context));
    const auto gain_at = [&](double mscale) { return 1 + 0.1 * mscale * std::log(std::max(factor, 1.0)); };
    const double own = nonzero("mscale", 0), of_all = nonzero("mscale_all_dim", 0);
    return {
        .factor = factor,
        .low = nonzero("beta_slow", 1),
        .high = nonzero("beta_fast", 32),
        .context = context,
        .is_yarn = true,
        .truncates = value(rope, "truncate", true),
        .gain = value(rope, "attention_factor", own != 0 && of_all != 0 ? gain_at(own) / gain_at(of_all) : gain_at(1))};
  }

  Path file_;
  Json json_;
};

}  // namespace

Architecture architecture_in(const Path& config_file) { return ConfigReader(config_file).read(); }

}  // namespace scoria::huggingface
