#include "interop/huggingface/architecture.h"

#include "base/error.h"
#include "report/escape.h"

namespace scoria::huggingface {

std::map<std::string, std::string> Architecture::hypers() const {
  const auto text = [](auto value) { return fmt::format("{}", value); };
  return {{"dim", text(dim)},
          {"layers", text(layers)},
          {"heads", text(heads)},
          {"kv_heads", text(kv_heads)},
          {"head_dim", text(head_dim)},
          {"hidden_dim", text(hidden_dim)},
          {"norm_eps", text(norm_eps)},
          {"qk_norm", text(is_qwen)},
          {"tied", text(tied)},
          {"rope_theta", text(rope_theta)},
          {"rope_factor", text(scaling.factor)},
          {"rope_low", text(scaling.low)},
          {"rope_high", text(scaling.high)},
          {"rope_context", text(scaling.context)},
          {"rope_yarn", text(scaling.is_yarn)},
          {"rope_truncates", text(scaling.truncates)},
          {"rope_gain", text(scaling.gain)}};
}

int64_t Architecture::reach() const {
  const double stretched = scaling.is_yarn ? scaling.factor * static_cast<double>(scaling.context) : 0;
  return std::max(longest_context, static_cast<int64_t>(std::min<double>(stretched, INT32_MAX)));
}

double Architecture::flops_per_token(int64_t seq_len) const {
  const int64_t in_layer =
      dim * (2 * (heads + kv_heads) * head_dim + 3 * hidden_dim + 2) + (is_qwen ? 2 * head_dim : 0);
  return 6 * static_cast<double>(layers * in_layer + dim * (vocab + 1)) +
         12 * static_cast<double>(layers * heads * head_dim * seq_len);
}

void require_no_spare_weights(const Architecture& model, const StoredTensors& tensors, const Path& place) {
  const std::string next_layer = fmt::format("model.layers.{}.", model.layers);
  for (const std::string& name : tensors.names()) {
    if (name.starts_with(next_layer) || name.ends_with(".bias") || (!model.is_qwen && name.ends_with(".q_norm.weight")))
      refuse("{}: it is another model, since this one has no place for '{}'", place.string(), one_line(name));
  }
}

}  // namespace scoria::huggingface
