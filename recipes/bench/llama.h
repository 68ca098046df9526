// The Llama decoder, under Hugging Face's names, with optional low-rank adapters (Hu et al., 2021).
#pragma once

#include <scoria/workload.h>

namespace scoria::bench {

struct Llama {
  int dim, layers, heads, kv_heads, hidden_dim, vocab;
  double rope_theta = 10000;
  double rope_factor = 1;  // Llama 3.1 slows the long waves by this much.
  int rank = 0;            // Of the adapters. With them, all else is frozen.
  double alpha = 0;

  int head_dim() const { return dim / heads; }

  // Stored in the run's precision, but for fp16, whose range is too small for an optimizer's state.
  Tensor weight(Scope s, const Shape& shape, Init init) const {
    const Tensor w = param(s / "weight", shape, init, compute_type() == DType::bf16 ? DType::bf16 : DType::f32);
    return rank > 0 ? w.detach() : w;
  }

  Tensor project(Scope s, Tensor x, int outputs, bool is_adapted = true) const {
    const double scale = 1 / __builtin_sqrt(static_cast<double>(x.size(-1)));
    const Tensor y = linear(x, weight(s, {outputs, x.size(-1)}, normal(0, scale)));
    if (rank == 0 || !is_adapted) return y;
    const Tensor low = linear(s / "lora_A.weight", x, rank, {.init = uniform(-scale, scale)});
    return y + linear(s / "lora_B.weight", low * (alpha / rank), outputs, {.init = zeros});
  }

  Tensor normalize(Scope s, Tensor x) const { return rms_norm(x, 1e-5) * weight(s, {dim}, ones); }

  // x is [batch, positions, heads, head_dim].
  Tensor rotate(Tensor x, Tensor positions) const {
    Tensor frequency = 1 / pow(rope_theta, 2 * arange(head_dim() / 2) / head_dim());
    const Tensor turns_in_8192 = frequency * (4096 / 3.141592653589793);
    if (rope_factor != 1) frequency = lerp(frequency / rope_factor, frequency, clamp((turns_in_8192 - 1) / 3, 0, 1));
    const Tensor angle = positions.view({-1, 1, 1}) * frequency;
    const auto [low, high] = x.halves(-1);
    return cat({low * cos(angle) - high * sin(angle), high * cos(angle) + low * sin(angle)}, -1);
  }

  Tensor embed(Scope s, Tensor tokens) const {
    require(dim > 0 && heads > 0 && dim % (2 * heads) == 0, "dim must be an even multiple of heads");
    return embedding(tokens, weight(s / "model.embed_tokens", {vocab, dim}, normal(0, 1)));
  }

  // `mix` takes the layer's scope, q, k and v.
  Tensor decode(Scope s, Tensor x, Tensor positions, Callback<Tensor, Scope, Tensor, Tensor, Tensor> mix) const {
    for (const Scope layer : s.blocks("model.layers", layers)) {
      const Scope a = layer / "self_attn", mlp = layer / "mlp";
      Tensor h = normalize(layer / "input_layernorm", x);
      const auto heads_of = [&](const char* name, int count, bool is_adapted) {
        return project(a / name, h, count * head_dim(), is_adapted).unflatten(-1, {count, head_dim()});
      };
      const Tensor q = rotate(heads_of("q_proj", heads, true), positions);
      const Tensor k = rotate(heads_of("k_proj", kv_heads, false), positions);
      x += project(a / "o_proj", mix(a, q, k, heads_of("v_proj", kv_heads, true)).flatten(2), dim);
      h = normalize(layer / "post_attention_layernorm", x);
      const Tensor gate = silu(project(mlp / "gate_proj", h, hidden_dim));
      x += project(mlp / "down_proj", gate * project(mlp / "up_proj", h, hidden_dim), dim);
    }
    return x;
  }

  Tensor decode(Scope s, Tensor x) const {
    return decode(s, x, arange(x.size(1)),
                  [](Scope, Tensor q, Tensor k, Tensor v) { return attention(q, k, v, {.causal = true}); });
  }

  Tensor logits(Scope s, Tensor x) const {
    return project(s / "lm_head", normalize(s / "model.norm", x), vocab, /*is_adapted=*/false);
  }
};

}  // namespace scoria::bench
