#include "interop/huggingface/architecture.h"

#include <fmt/format.h>

#include <cmath>

namespace scoria::huggingface {

std::string LayerPattern::of(int64_t layers) const {
  std::string letters = start;
  while (std::ssize(letters) < layers) letters += period;
  return letters.substr(0, layers);
}

std::map<std::string, std::string> Architecture::hypers() const {
  std::map<std::string, std::string> all;
  const auto set = [&](const char* name, const auto& value) { all[name] = fmt::format("{}", value); };
  set("dim", dim);
  set("layers", layers);
  set("heads", heads);
  set("kv_heads", kv_heads);
  set("head_dim", head_dim);
  set("norm_eps", norm_eps);
  set("qk_norm", qk_norm);
  set("tied", tied);
  set("rope_theta", rope_theta);
  set("rope_factor", scaling.factor);
  set("rope_low", scaling.low);
  set("rope_high", scaling.high);
  set("rope_context", scaling.context);
  set("rope_yarn", scaling.is_yarn);
  set("rope_truncates", scaling.truncates);
  set("rope_gain", scaling.gain);
  const std::string feeds = experts.layers.of(layers);
  set("hidden_dim", !is_mixture() || feeds.find('D') != std::string::npos ? hidden_dim : 0);
  if (std::string_view(names().recipe) == "llama") {
    set("qkv_bias", has_biases());
    set("local_span", local.span);
  }
  if (family == Family::gpt2) set("most_positions", longest_context);
  if (family == Family::gemma3) {
    set("attention_layers", local.layers.of(layers));
    set("local_span", local.span);
    set("local_theta", local.theta);
    set("score_divisor", score_divisor);
    set("logit_cap", logit_cap);
  }
  if (!is_mixture()) return all;
  set("experts", experts.count);
  set("active_experts", experts.active);
  set("expert_dim", experts.width);
  set("normalizes_weights", experts.normalizes);
  set("feed_layers", feeds);
  if (family == Family::gpt_oss || family == Family::llama4) {
    set("attention_layers", local.layers.of(layers));
    set("local_span", local.span);
  }
  if (family == Family::gpt_oss) set("swiglu_limit", experts.swiglu_limit);
  if (family == Family::llama4) {
    set("temperature_rate", local.temperature_rate);
    set("temperature_span", local.temperature_span);
  }
  if (family != Family::deepseek_v3) return all;
  set("rotary_dim", latent.rotary_dim);
  set("value_dim", latent.value_dim);
  set("query_rank", latent.query_rank);
  set("key_rank", latent.key_rank);
  set("pairs_neighbours", latent.pairs_neighbours);
  set("score_gain", 1 + 0.1 * scaling.of_all_channels * std::log(std::max(scaling.factor, 1.0)));
  set("shared_experts", experts.shared);
  set("sigmoid_scores", experts.sigmoid);
  set("route_scale", experts.scale);
  set("expert_groups", experts.groups);
  set("open_groups", experts.open_groups);
  return all;
}

int64_t Architecture::reach() const {
  const double stretched = scaling.is_yarn ? scaling.factor * static_cast<double>(scaling.context) : 0;
  return std::max(longest_context, static_cast<int64_t>(std::min<double>(stretched, INT32_MAX)));
}

double Architecture::flops_per_token(int64_t seq_len) const {
  const int64_t in_layer =
      dim * (2 * (heads + kv_heads) * head_dim + 3 * hidden_dim + 2) + (qk_norm ? 2 * head_dim : 0);
  return 6 * static_cast<double>(layers * in_layer + dim * (vocab + 1)) +
         12 * static_cast<double>(layers * heads * head_dim * seq_len);
}

std::string fault_of(const Architecture& model) {
  const Experts& experts = model.experts;
  const int64_t turned = model.family == Family::deepseek_v3 ? model.latent.rotary_dim : model.head_dim;
  if (turned % 2 != 0 && model.family != Family::gpt2) return fmt::format("its head size of {} must be even", turned);
  if (experts.active > experts.count)
    return fmt::format("a token cannot use {} of its {} experts", experts.active, experts.count);
  if (experts.open_groups == experts.groups) return "";
  if (experts.count % experts.groups != 0 || experts.count < 2 * experts.groups)
    return fmt::format("its {} experts do not form {} equal groups of at least two", experts.count, experts.groups);
  if (experts.open_groups > experts.groups || experts.open_groups * (experts.count / experts.groups) < experts.active)
    return fmt::format("{} of its {} groups cannot give a token {} experts", experts.open_groups, experts.groups,
                       experts.active);
  return "";
}

}  // namespace scoria::huggingface
