#pragma once

// What the models of torchtitan's job files share: the hyperparameters that a job sets, layers, attention, and
// the optimizer with its schedule. Parameters have Hugging Face's names.

#include <scoria/optim.h>
#include <scoria/recipe.h>
#include <scoria/rotary.h>

namespace scoria::decoder {

const Hyper<int> dim{"dim", 256};
const Hyper<int> layers{"layers", 6};
const Hyper<int> heads{"heads", 16};
const Hyper<int> kv_heads{"kv_heads", 16};
const Hyper<int> head_dim{"head_dim", 16};
const Hyper<int> hidden_dim{"hidden_dim", 768};
const Hyper<double> norm_eps{"norm_eps", 1e-5};
const Hyper<bool> qk_norm{"qk_norm", false};
const Hyper<bool> tied{"tied", false};
const Hyper<bool> bf16_weights{"bf16_weights", false};
const Hyper<int> document_token{"document_token", -1};  // From 0: attention does not reach back past this token.

const Hyper<double> rope_theta{"rope_theta", 500000};
const Hyper<double> rope_factor{"rope_factor", 1};
const Hyper<double> rope_low{"rope_low", 1};
const Hyper<double> rope_high{"rope_high", 4};
const Hyper<int> rope_context{"rope_context", 8192};
const Hyper<bool> rope_yarn{"rope_yarn", false};
const Hyper<bool> rope_truncates{"rope_truncates", true};
const Hyper<double> rope_gain{"rope_gain", 1};

const Hyper<double> lr{"lr", 8e-4};
const Hyper<double> beta1{"beta1", 0.9};
const Hyper<double> beta2{"beta2", 0.95};
const Hyper<double> eps{"eps", 1e-8};
const Hyper<double> weight_decay{"weight_decay", 0.1};
const Hyper<bool> decoupled{"decoupled", true};  // AdamW. Adam adds the decay to the gradient.
const Hyper<bool> bf16_moments{"bf16_moments", false};
const Hyper<const char*> param_groups{"param_groups", ""};
const Hyper<bool> clips{"clips", true};
const Hyper<double> max_norm{"max_norm", 1};
const Hyper<int> warmup_steps{"warmup_steps", 2};
const Hyper<int> stable_steps{"stable_steps", 1};
const Hyper<int> decay_steps{"decay_steps", 8};
const Hyper<const char*> decay_type{"decay_type", "linear"};
const Hyper<double> min_lr_factor{"min_lr_factor", 0};

// ---- Layers ----

inline Rotary rotary(bool pairs_neighbours = false) {
  return {rope_theta, rope_factor,    rope_low,  rope_high,       rope_context,
          rope_yarn,  rope_truncates, rope_gain, pairs_neighbours};
}

inline DType weight_type() { return bf16_weights ? DType::bf16 : DType::f32; }

// Normal, with what lies beyond three deviations drawn again.
inline Tensor output_weights(Scope name, const Shape& shape) {
  Tensor x = randn(name, shape);
  repeat(2, [&](int) { x = where(abs(x) > 3, randn(name, shape), x); });
  return clamp(x, -3, 3) / std::sqrt(dim);
}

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

inline Tensor token_table(Scope s, int vocab, double deviation) {
  return weights(s / "model.embed_tokens.weight", {vocab, dim}, tied ? 0.02 : deviation);
}

inline Tensor head(Scope s, Tensor x, Tensor table, Init init = computed(output_weights)) {
  return linear(x, tied ? table : param(s / "lm_head.weight", table.shape(), init, weight_type()));
}

struct Reach {
  int window = -1;   // As for attention().
  int chunk = 0;     // A query sees only its own aligned run of so many positions.
  double scale = 0;  // 0: 1 / sqrt(head size).
  Tensor sinks;      // [heads]: one more score in each softmax, with no value.
};

struct Sequence {
  Tensor positions;
  Tensor document_starts;

  Tensor attend(Tensor q, Tensor k, Tensor v, const Reach& reach = {}) const {
    AttentionOptions options{true, reach.window, reach.scale, document_starts};
    if (reach.chunk > 0 && reach.chunk < context_length())
      options.document_starts = (positions % reach.chunk == 0).expand({q.size(0), q.size(1)});
    if (!reach.sinks.defined()) return attention(q, k, v, options);
    // A sink z takes e^z / (e^z + e^L) of the weight, where e^L is the sum that the keys have.
    const auto [out, log_sum] = attention_with_logsumexp(q, k, v, options);
    return out * sigmoid(log_sum.t() - reach.sinks).unsqueeze(-1);
  }
};

// Positions restart with each document, and with each sample of chat data.
inline Sequence sequence_of(Tensor tokens) {
  const Tensor places = arange(tokens.size(1));
  Tensor starts = sample_starts(tokens);
  if (!starts.defined() && document_token < 0) return {places};
  if (!starts.defined()) starts = tokens == document_token;
  return {places - cummax(where(starts, places, 0), 1).values, starts};
}

// A recipe's forward function, from one that is given the sequence.
template <Tensor (*network)(Scope root, Tensor tokens, const Sequence& sequence, int vocab)>
Tensor forward(Scope s, Tensor tokens, int vocab) {
  return network(s, tokens, sequence_of(tokens), vocab);
}

// ---- Optimizer ----

// `step` counts from 1.
inline Tensor lr_factor(Tensor step) {
  const Tensor progress = clamp((step - (warmup_steps + stable_steps)) / maximum(decay_steps, 1), 0, 1);
  const auto is = [](const char* name) { return std::strcmp(decay_type, name) == 0; };
  const Tensor left =
      is("cosine") ? 0.5 * (1 + cos(std::numbers::pi * progress)) : 1 - (is("sqrt") ? sqrt(progress) : progress);
  return where(step <= warmup_steps, step / maximum(warmup_steps, 1), min_lr_factor + (1 - min_lr_factor) * left);
}

// The optimizer and the schedule each count their own steps, since a job may resume one and not the other.
inline void update(Params params, Clock /*clock*/) {
  const Tensor done = state(Scope() / "lr_scheduler.step", {}, zeros, DType::i32);
  const Tensor size = grad_norm(params), schedule = lr_factor(assign(done, done + 1));
  report("grad_norm", size);
  report("lr", lr * schedule);
  update_groups(clips ? clip_norm(params, max_norm, size) : params, param_groups, lr, schedule,
                {beta1, beta2, eps, weight_decay, decoupled, "optimizer.step", bf16_moments});
}

}  // namespace scoria::decoder
