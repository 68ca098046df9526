#pragma once

// What generating a token at a time needs.

#include <scoria/workload.h>

namespace scoria::bench {

// A draw from softmax(logits), as the largest after Gumbel noise. `logits` is [batch, vocab].
inline Tensor sample(Scope s, Tensor logits) {
  return (logits - log(-log(rand(s / "noise", logits.shape())))).argmax(-1, true);
}

// Causal attention that keeps each layer's keys and values. q, k and v are [batch, positions, heads, head size].
struct KvCache {
  int64_t length;

  Tensor of_prompt(Scope layer, Tensor q, Tensor k, Tensor v) const {
    const Tensor unused = full({k.size(0), k.size(2), length - k.size(1), k.size(3)}, 0.0);
    assign(past(layer / "keys", k), cat({k.transpose(1, 2), unused}, 2));
    assign(past(layer / "values", v), cat({v.transpose(1, 2), unused}, 2));
    return attention(q, k, v, {.causal = true});
  }

  Tensor of_token(Scope layer, Tensor position, Tensor q, Tensor k, Tensor v) const {
    const Tensor slots = arange(length);
    const auto remember = [&](Scope name, Tensor x) {
      return assign(past(name, x), past(name, x).index_copy(2, position, x.transpose(1, 2)));
    };
    const Tensor scores = matmul(q.view({k.size(0), k.size(2), -1, k.size(3)}), remember(layer / "keys", k).t());
    const Tensor weights = softmax(where(slots <= position, scores / std::sqrt(k.size(3)), -1e30), -1);
    return matmul(weights, remember(layer / "values", v)).view(q.shape());
  }

  Tensor past(Scope name, Tensor like) const {
    return cache(name, {like.size(0), like.size(2), length, like.size(3)}, compute_type());
  }
};

}  // namespace scoria::bench
