#pragma once

// The network of recipes/llama.cpp, as the workloads start it.

#include <scoria/workload.h>

#define LLAMA_NETWORK_ONLY
#include "../llama.cpp"  // NOLINT(bugprone-suspicious-include)

namespace scoria::bench {

struct Llama : LlamaNetwork {
  int vocab;

  Llama(int width, int depth, int query_heads, int key_heads, int hidden, int tokens, double theta = 10000,
        double factor = 1, int adapter_rank = 0, double adapter_alpha = 0)
      : LlamaNetwork{.dim = width,
                     .layers = depth,
                     .heads = query_heads,
                     .kv_heads = key_heads,
                     .head_dim = query_heads > 0 ? width / query_heads : 0,
                     .hidden_dim = hidden,
                     .rotate = {theta, factor},
                     // The range of fp16 is too small for an optimizer's state.
                     .storage = compute_type() == DType::bf16 ? DType::bf16 : DType::f32,
                     .by_fan_in = true,
                     .rank = adapter_rank,
                     .alpha = adapter_alpha},
        vocab(tokens) {
    require(dim > 0 && heads > 0 && dim % (2 * heads) == 0, "dim must be an even multiple of heads");
  }

  Tensor embed(Scope s, Tensor tokens) const {
    return embedding(tokens, weight(s / "model.embed_tokens", {vocab, dim}, normal(0, 1)));
  }

  Tensor decode(Scope s, Tensor x, Tensor positions, Callback<Tensor, Scope, Tensor, Tensor, Tensor> mix) const {
    return blocks(s, x, positions, mix);
  }
  Tensor decode(Scope s, Tensor x) const {
    return blocks(s, x, arange(x.size(1)),
                  [](Scope, Tensor q, Tensor k, Tensor v) { return attention(q, k, v, {.causal = true}); });
  }

  Tensor logits(Scope s, Tensor x) const {
    return project(s / "lm_head", normalize(s / "model.norm", x), vocab, 0, /*is_adapted=*/false);
  }
};

}  // namespace scoria::bench
