#pragma once

// What the models of torchtitan's job files share: the hyperparameters that a job sets, attention with and without a
// cache, and the optimizer with its schedule. Parameters have Hugging Face's names.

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

struct Reach {
  int window = -1;   // As for attention().
  int chunk = 0;     // A query sees only its own aligned run of so many positions.
  double scale = 0;  // 0: 1 / sqrt(head size).
  Tensor sinks;      // [heads]: one more score in each softmax, with no value.
};

// Whole rows of tokens, or one more token whose past is in caches.
struct Sequence {
  Tensor positions;
  Tensor document_starts;
  bool is_cached = false;

  Tensor attend(Scope layer, Tensor q, Tensor k, Tensor v, const Reach& reach = {}) const {
    if (is_cached) return attend_to_cache(layer, q, k, v, reach);
    AttentionOptions options{true, reach.window, reach.scale, document_starts};
    if (reach.chunk > 0 && reach.chunk < q.size(1))
      options.document_starts = (positions % reach.chunk == 0).expand({q.size(0), q.size(1)});
    if (!reach.sinks.defined()) return attention(q, k, v, options);
    // A sink z takes e^z / (e^z + e^L) of the weight, where e^L is the sum that the keys have.
    const auto [out, log_sum] = attention_with_logsumexp(q, k, v, options);
    return out * sigmoid(log_sum.t() - reach.sinks).unsqueeze(-1);
  }

  Tensor attend_to_cache(Scope layer, Tensor q, Tensor k, Tensor v, const Reach& reach) const {
    const int64_t groups = k.size(2);
    const auto remember = [&](Scope name, Tensor x) {
      const Tensor past = cache(name, {groups, context_length(), x.size(-1)});
      return assign(past, past.index_copy(1, positions, x.view({groups, 1, -1})));
    };
    const Tensor slots = arange(context_length());
    Tensor is_seen = slots <= positions;
    if (reach.window >= 0) is_seen = is_seen & (slots >= positions - reach.window);
    if (reach.chunk > 0) is_seen = is_seen & (slots >= positions - positions % reach.chunk);
    const Tensor products = matmul(q.view({groups, -1, q.size(-1)}), remember(layer / "keys", k).t());
    const Tensor scores =
        where(is_seen, products * (reach.scale != 0 ? reach.scale : 1 / std::sqrt(q.size(-1))), -1e30);
    Tensor out = matmul(softmax(scores, -1), remember(layer / "values", v));
    if (reach.sinks.defined()) out *= sigmoid(logsumexp(scores, -1, true) - reach.sinks.view({groups, -1, 1}));
    return out.view({1, 1, -1, v.size(-1)});
  }
};

// Positions restart with each document.
inline Sequence sequence_of(Tensor tokens) {
  const Tensor places = arange(tokens.size(1));
  if (document_token < 0) return {places};
  const Tensor starts = tokens == document_token;
  return {places - cummax(where(starts, places, 0), 1).values, starts};
}

// A recipe's two functions, from one that gives the logits.
using Network = Tensor (*)(Scope root, Tensor tokens, const Sequence& sequence, int vocab);
template <Network network>
Tensor forward(Scope s, Tensor tokens, int vocab) {
  return network(s, tokens, sequence_of(tokens), vocab);
}
template <Network network>
Tensor decode(Scope s, Tensor token, Tensor position, int vocab) {
  return network(s, token, {.positions = position, .is_cached = true}, vocab);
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
