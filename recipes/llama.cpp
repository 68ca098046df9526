// Llama 3 and dense Qwen3, with torchtitan's initial weights, optimizer and schedule. A job file sets every value here.
// Names and the rotary layout are Hugging Face's, so weights pass in and out unchanged.
#include <scoria/optim.h>
#include <scoria/recipe.h>

using namespace scoria;

constexpr double kPi = 3.141592653589793;

// ---- Network ----

// Turns each pair of a head's channels by an angle that grows with the position. To reach beyond `context`, the pairs
// that make fewer than `low` turns in it are slowed by `factor`, and those with more than `high` are left alone.
struct Rotary {
  double theta = 10000, factor = 1, low = 1, high = 4;
  int context = 8192;
  bool yarn = false;      // The blend is linear in the pair's number (Peng et al., 2023). Llama 3.1's is in its turns.
  bool truncates = true;  // YaRN's blend starts and ends at whole pairs.
  double gain = 1;        // YaRN's, of queries and keys alike.

  Tensor frequencies(int64_t head_dim) const {
    const Tensor pairs = arange(head_dim / 2), plain = 1 / pow(theta, 2 * pairs / head_dim);
    if (factor == 1) return plain;
    if (!yarn) return lerp(plain / factor, plain, clamp((plain * (context / (2 * kPi)) - low) / (high - low), 0, 1));
    // Pair i makes context / (2 pi) * theta^(-2 i / head_dim) turns. This solves that for i.
    const auto size = static_cast<double>(head_dim);
    const auto pair_of = [&](double turns) {
      return size / 2 * std::log(context / (2 * kPi * turns)) / std::log(theta);
    };
    const double first = std::max(truncates ? std::floor(pair_of(high)) : pair_of(high), 0.0),
                 last = std::min(truncates ? std::ceil(pair_of(low)) : pair_of(low), size - 1);
    return lerp(plain, plain / factor, clamp((pairs - first) / (last == first ? 0.001 : last - first), 0, 1));
  }

  // x is [batch, positions, heads, head_dim].
  Tensor operator()(Tensor x, Tensor positions) const {
    const Tensor angle = positions.view({-1, 1, 1}) * frequencies(x.size(-1));
    const Tensor c = yarn ? gain * cos(angle) : cos(angle), s = yarn ? gain * sin(angle) : sin(angle);
    const auto [front, back] = x.halves(-1);
    return cat({front * c - back * s, back * c + front * s}, -1);
  }
};

struct LlamaNetwork {
  int dim, layers, heads, kv_heads, head_dim, hidden_dim;
  double norm_eps = 1e-5;
  bool qk_norm = false;
  Rotary rotate;
  DType storage = DType::f32;
  bool by_fan_in = false;  // Layers start with a deviation of 1 / sqrt(inputs), and not with torchtitan's.
  int rank = 0;            // Of low-rank adapters (Hu et al., 2021). With them, all else is frozen.
  double alpha = 0;

  Tensor weight(Scope s, const Shape& shape, Init init) const {
    const Tensor w = param(s / "weight", shape, init, storage);
    return rank > 0 ? w.detach() : w;
  }

  Tensor project(Scope s, Tensor x, int outputs, double deviation, bool is_adapted = true) const {
    const double scale = 1 / std::sqrt(x.size(-1));
    const Tensor y = linear(x, weight(s, {outputs, x.size(-1)}, normal(0, by_fan_in ? scale : deviation)));
    if (rank == 0 || !is_adapted) return y;
    const Tensor low = linear(s / "lora_A.weight", x, rank, {.init = uniform(-scale, scale)});
    return y + linear(s / "lora_B.weight", low * (alpha / rank), outputs, {.init = zeros});
  }

  Tensor normalize(Scope s, Tensor x) const { return rms_norm(x, norm_eps) * weight(s, {x.size(-1)}, ones); }

  // `mix` takes the layer's scope, q, k and v.
  template <class Mix>
  Tensor blocks(Scope s, Tensor x, Tensor positions, Mix mix) const {
    for (const Scope layer : s.blocks("model.layers", layers)) {
      const double of_depth = 0.02 / std::sqrt(2 * (layer.index() + 1));
      const Scope a = layer / "self_attn", mlp = layer / "mlp";
      Tensor h = normalize(layer / "input_layernorm", x);
      const auto into_heads = [&](const char* name, int count, bool is_adapted = true) {
        return project(a / name, h, count * head_dim, 0.02, is_adapted).unflatten(-1, {count, head_dim});
      };
      Tensor q = into_heads("q_proj", heads), k = into_heads("k_proj", kv_heads, false);
      const Tensor v = into_heads("v_proj", kv_heads);
      if (qk_norm) q = normalize(a / "q_norm", q);
      if (qk_norm) k = normalize(a / "k_norm", k);
      q = rotate(q, positions);
      k = rotate(k, positions);
      x += project(a / "o_proj", mix(a, q, k, v).flatten(2), dim, of_depth);

      h = normalize(layer / "post_attention_layernorm", x);
      const Tensor gate = project(mlp / "gate_proj", h, hidden_dim, 0.02),
                   up = project(mlp / "up_proj", h, hidden_dim, of_depth);
      x += project(mlp / "down_proj", silu(gate) * up, dim, of_depth);
    }
    return x;
  }
};

// The benchmark's workloads take only the network.
#ifndef LLAMA_NETWORK_ONLY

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

LlamaNetwork chosen() {
  const Rotary rotary{rope_theta, rope_factor, rope_low, rope_high, rope_context, rope_yarn, rope_truncates, rope_gain};
  return {dim,        layers,   heads,   kv_heads, head_dim,
          hidden_dim, norm_eps, qk_norm, rotary,   bf16_weights ? DType::bf16 : DType::f32};
}

// Normal, with what lies beyond three deviations drawn again.
Tensor output_weights(Scope name, const Shape& shape) {
  Tensor x = randn(name, shape);
  repeat(2, [&](int) { x = where(abs(x) > 3, randn(name, shape), x); });
  return clamp(x, -3, 3) / std::sqrt(dim);
}

template <class Mix>
Tensor network(Scope s, Tensor tokens, Tensor positions, int vocab, Mix mix) {
  const LlamaNetwork llama = chosen();
  const Tensor table =
      llama.weight(s / "model.embed_tokens", {vocab, dim}, tied ? computed(output_weights) : normal(0, 1));
  const Tensor x = llama.normalize(s / "model.norm", llama.blocks(s, embedding(tokens, table), positions, mix));
  return linear(x, tied ? table : llama.weight(s / "lm_head", {vocab, dim}, computed(output_weights)));
}

Tensor forward(Scope s, Tensor tokens, int vocab) {
  const Tensor starts = document_token >= 0 ? tokens == document_token : Tensor();
  return network(s, tokens, arange(tokens.size(1)), vocab, [&](Scope, Tensor q, Tensor k, Tensor v) {
    return attention(q, k, v, {.causal = true, .document_starts = starts});
  });
}

Tensor decode(Scope s, Tensor token, Tensor position, int vocab) {
  const Tensor slots = arange(context_length());
  const auto remember = [&](Scope name, Tensor x) {
    const Tensor past = cache(name, {kv_heads, context_length(), head_dim});
    return assign(past, past.index_copy(1, position, x.view({kv_heads, 1, head_dim})));
  };
  return network(s, token, position, vocab, [&](Scope layer, Tensor q, Tensor k, Tensor v) {
    const Tensor scores = matmul(q.view({kv_heads, -1, head_dim}), remember(layer / "keys", k).t());
    const Tensor weights = softmax(where(slots <= position, scores / std::sqrt(head_dim), -1e30), -1);
    return matmul(weights, remember(layer / "values", v)).view(q.shape());
  });
}

// ---- Optimizer ----

// `step` counts from 1.
Tensor lr_factor(Tensor step) {
  const Tensor progress = clamp((step - (warmup_steps + stable_steps)) / maximum(decay_steps, 1), 0, 1);
  const auto is = [](const char* name) { return std::strcmp(decay_type, name) == 0; };
  const Tensor left = is("cosine") ? 0.5 * (1 + cos(kPi * progress)) : 1 - (is("sqrt") ? sqrt(progress) : progress);
  return where(step <= warmup_steps, step / maximum(warmup_steps, 1), min_lr_factor + (1 - min_lr_factor) * left);
}

// The optimizer and the schedule each count their own steps, since a job may resume one and not the other.
void update(Params params, Clock /*clock*/) {
  const Tensor done = state(Scope() / "lr_scheduler.step", {}, zeros, DType::i32);
  const Tensor size = grad_norm(params), schedule = lr_factor(assign(done, done + 1));
  report("grad_norm", size);
  report("lr", lr * schedule);
  update_groups(clips ? clip_norm(params, max_norm, size) : params, param_groups, lr, schedule,
                {beta1, beta2, eps, weight_decay, decoupled, "optimizer.step", bf16_moments});
}

SCORIA_RECIPE(forward, update, .decode = decode);

#endif
