// Reads and writes Hugging Face's config.json.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "interop/huggingface/architecture.h"
#include "report/escape.h"

namespace scoria::huggingface {
namespace {

constexpr const char* kOriginalContext = "original_max_position_embeddings";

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
  }

  Architecture read() const {
    const std::string type = value(json_, "model_type", std::string());
    for (const char* key : {"num_experts", "num_local_experts", "n_routed_experts"}) {
      if (value(json_, key, 0) > 0) refuse("{}: {}", file_.string(), kIsMixture);
    }
    if (type != "llama" && type != "qwen3")
      refuse("{}: model_type is '{}'; it must be llama or qwen3", file_.string(), one_line(type));
    for (const char* key : {"attention_bias", "mlp_bias", "use_sliding_window"}) require(key, false);
    require("hidden_act", "silu");
    require("attention_dropout", 0);
    require("partial_rotary_factor", 1);
    require("quantization_config", nullptr);
    Architecture model{size("hidden_size"), size("num_hidden_layers"), size("num_attention_heads")};
    model.is_qwen = type == "qwen3";
    model.kv_heads = size("num_key_value_heads", model.heads);
    model.head_dim = size("head_dim", model.is_qwen ? 128 : model.dim / model.heads);
    model.hidden_dim = size("intermediate_size");
    model.vocab = size("vocab_size");
    model.norm_eps = value(json_, "rms_norm_eps", 1e-6);
    model.tied = value(json_, "tie_word_embeddings", false);
    model.longest_context = size("max_position_embeddings", model.longest_context);
    model.config_file = file_;
    model.weights_dtype = value(json_, "dtype", value(json_, "torch_dtype", std::string()));
    read_rope(model);
    return model;
  }

 private:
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

  // transformers 5 has all of it under rope_parameters.
  void read_rope(Architecture& model) const {
    const Json rope = value(json_, "rope_scaling", value(json_, "rope_parameters", Json::object()));
    model.rope_theta = value(rope, "rope_theta", value(json_, "rope_theta", 10000.0));
    const std::string type = value(rope, "rope_type", value(rope, "type", std::string("default")));
    if (type == "default") return;
    if (type != "llama3" && type != "yarn")
      refuse("{}: its rope_type is '{}'; only default, llama3 and yarn are supported", file_.string(), one_line(type));
    model.scaling = type == "yarn" ? read_yarn(rope, model.longest_context) : read_llama3(rope);
    const RotaryScaling& scaling = model.scaling;
    if (model.rope_theta <= 1 || scaling.factor <= 0 || scaling.context < 1 || scaling.context > INT32_MAX)
      refuse("{}: rope_theta must be above 1, and the scaling's factor and original context positive", file_.string());
    if (scaling.is_yarn ? scaling.low <= 0 || scaling.high < scaling.low : scaling.high == scaling.low)
      refuse("{}: its {}", file_.string(),
             scaling.is_yarn ? "beta_slow must lie between 0 and beta_fast" : "two freq_factor values must differ");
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

Json Architecture::config() const {
  Json json{{"architectures", {is_qwen ? "Qwen3ForCausalLM" : "LlamaForCausalLM"}},
            {"model_type", is_qwen ? "qwen3" : "llama"},
            {"hidden_size", dim},
            {"num_hidden_layers", layers},
            {"num_attention_heads", heads},
            {"num_key_value_heads", kv_heads},
            {"head_dim", head_dim},
            {"intermediate_size", hidden_dim},
            {"vocab_size", vocab},
            {"hidden_act", "silu"},
            {"rms_norm_eps", norm_eps},
            {"tie_word_embeddings", tied},
            {"max_position_embeddings", longest_context},
            {"rope_theta", rope_theta}};
  if (scaling.is_yarn) {
    json["rope_scaling"] = {{"rope_type", "yarn"},
                            {"factor", scaling.factor},
                            {"beta_slow", scaling.low},
                            {"beta_fast", scaling.high},
                            {"truncate", scaling.truncates},
                            {"attention_factor", scaling.gain},
                            {kOriginalContext, scaling.context}};
  } else if (scaling.factor != 1) {
    json["rope_scaling"] = {{"rope_type", "llama3"},
                            {"factor", scaling.factor},
                            {"low_freq_factor", scaling.low},
                            {"high_freq_factor", scaling.high},
                            {kOriginalContext, scaling.context}};
  }
  return json;
}

Architecture architecture_in(const Path& config_file) { return ConfigReader(config_file).read(); }

}  // namespace scoria::huggingface
