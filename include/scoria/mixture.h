#pragma once

// What the job files' mixtures of experts share, beside decoder.h.

#include <scoria/decoder.h>
#include <scoria/experts.h>

namespace scoria::decoder {

const Hyper<int> experts{"experts", 8};
const Hyper<int> active_experts{"active_experts", 2};
const Hyper<int> expert_dim{"expert_dim", 256};
const Hyper<bool> normalizes_weights{"normalizes_weights", true};
const Hyper<double> balance_loss{"balance_loss", 0.001};
// A letter for each layer, repeated as needed: E for experts, D for a dense layer of hidden_dim.
const Hyper<const char*> feed_layers{"feed_layers", "E"};

inline bool is_marked(const char* pattern, int layer, char letter) {
  require(*pattern != '\0', "a pattern of layers needs at least one letter");
  return pattern[layer % std::strlen(pattern)] == letter;
}

inline LayerOptions drawn(double deviation, bool bias = false) { return {normal(0, deviation), weight_type(), bias}; }
// For what adds to the residual stream, which grows with the depth.
inline double deviation_at(int layer) { return 0.02 / std::sqrt(2 * (layer + 1)); }

inline Tensor weights(Scope name, const Shape& shape, double deviation) {
  return param(name, shape, normal(0, deviation), weight_type());
}

inline Tensor project(Scope s, Tensor x, int64_t outputs, double deviation, bool bias = false) {
  const Tensor y = linear(s / "weight", x, outputs, drawn(deviation));
  return bias ? y + param(s / "bias", {outputs}, zeros, weight_type()) : y;
}

inline Tensor normed(Scope s, Tensor x, double epsilon = norm_eps) {
  return rms_norm(x, epsilon) * param(s / "weight", {x.size(-1)}, ones, weight_type());
}

inline Tensor into_heads(Scope s, Tensor x, int count, double deviation, bool bias = false) {
  return project(s, x, int64_t{count} * head_dim, deviation, bias).unflatten(-1, {count, head_dim});
}

inline Tensor swiglu(Scope s, Tensor x, int64_t width, double of_up, double of_down) {
  const Tensor gate = project(s / "gate_proj", x, width, 0.02), up = project(s / "up_proj", x, width, of_up);
  return project(s / "down_proj", silu(gate) * up, dim, of_down);
}

// The weights go on before the last product, whose results the backward pass then has no need to keep.
inline Tensor swiglu_experts(Scope s, Tensor x, const Routing& to, double of_up, double of_down) {
  const Tensor rows = to.spread(x), gate = expert_linear(s / "gate_proj.weight", rows, to, expert_dim, drawn(0.02)),
               up = expert_linear(s / "up_proj.weight", rows, to, expert_dim, drawn(of_up));
  return expert_linear(s / "down_proj.weight", silu(gate) * up * to.weights.unsqueeze(-1), to, dim, drawn(of_down))
      .sum(-2);
}

inline Tensor token_table(Scope s, int vocab, double deviation) {
  return weights(s / "model.embed_tokens.weight", {vocab, dim}, tied ? 0.02 : deviation);
}

inline Tensor head(Scope s, Tensor x, Tensor table, Init init = computed(output_weights)) {
  return linear(x, tied ? table : param(s / "lm_head.weight", table.shape(), init, weight_type()));
}

}  // namespace scoria::decoder
