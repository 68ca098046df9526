// Llama 3, Mistral, Qwen2 and dense Qwen3, with torchtitan's initial weights. A job file sets the values in
// scoria/decoder.h. Names and the rotary layout are Hugging Face's, so weights pass in and out unchanged.
#include <scoria/recipe.h>
#include <scoria/rotary.h>

using namespace scoria;

struct LlamaNetwork {
  int dim, layers, heads, kv_heads, head_dim, hidden_dim;
  double norm_eps = 1e-5;
  bool qk_norm = false;
  Rotary rotate;
  DType storage = DType::f32;
  bool by_fan_in = false;  // Layers start with a deviation of 1 / sqrt(inputs), and not with torchtitan's.
  int rank = 0;            // Of low-rank adapters (Hu et al., 2021). With them, all else is frozen.
  double alpha = 0;
  bool has_biases = false;  // Of queries, keys and values.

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
        Tensor y = project(a / name, h, count * head_dim, 0.02, is_adapted);
        if (has_biases) y += param(a / name / "bias", {y.size(-1)}, zeros, storage);
        return y.unflatten(-1, {count, head_dim});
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

#include <scoria/decoder.h>

using namespace decoder;

const Hyper<bool> qkv_bias{"qkv_bias", false};
const Hyper<int> local_span{"local_span", 0};  // The positions that a query sees, its own among them. 0: all.

Tensor network(Scope s, Tensor tokens, const Sequence& sequence, int vocab) {
  LlamaNetwork llama{dim, layers, heads, kv_heads, head_dim, hidden_dim, norm_eps, qk_norm, rotary(), weight_type()};
  llama.has_biases = qkv_bias;
  const Tensor table =
      llama.weight(s / "model.embed_tokens", {vocab, dim}, tied ? computed(output_weights) : normal(0, 1));
  const auto mix = [&](Scope, Tensor q, Tensor k, Tensor v) { return sequence.attend(q, k, v, {local_span - 1}); };
  const Tensor x =
      llama.normalize(s / "model.norm", llama.blocks(s, embedding(tokens, table), sequence.positions, mix));
  return linear(x, tied ? table : llama.weight(s / "lm_head", {vocab, dim}, computed(output_weights)));
}

SCORIA_RECIPE(forward<network>, update);

#endif
