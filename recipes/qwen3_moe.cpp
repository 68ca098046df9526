// Qwen3's mixture of experts. A job file sets the values in scoria/decoder.h and scoria/mixture.h.
#include <scoria/mixture.h>

using namespace scoria;
using namespace decoder;

// Of the matrices that add to the residual stream.
double small() { return deviation_at(layers - 1); }

Tensor self_attention(Scope s, Tensor x, const Sequence& sequence) {
  const Rotary rotate = rotary();
  const Tensor q = normed(s / "q_norm", into_heads(s / "q_proj", x, heads, 0.02)),
               k = normed(s / "k_norm", into_heads(s / "k_proj", x, kv_heads, 0.02)),
               v = into_heads(s / "v_proj", x, kv_heads, 0.02);
  const Tensor mixed = sequence.attend(rotate(q, sequence.positions), rotate(k, sequence.positions), v);
  return project(s / "o_proj", mixed.flatten(2), dim, small());
}

Tensor feed_forward(Scope s, Tensor x) {
  if (is_marked(feed_layers, s.index(), 'D')) return swiglu(s, x, hidden_dim, 0.02, small());
  const Routing to = route(s / "gate", x, experts, active_experts,
                           {.normalizes = normalizes_weights, .balance_loss = balance_loss, .layer = drawn(0.02)});
  return swiglu_experts(s / "experts", x, to, 0.02, small());
}

Tensor network(Scope s, Tensor tokens, const Sequence& sequence, int vocab) {
  const Tensor table = token_table(s, vocab, 0.02);
  Tensor x = embedding(tokens, table);
  for (const Scope layer : s.blocks("model.layers", layers)) {
    x += self_attention(layer / "self_attn", normed(layer / "input_layernorm", x), sequence);
    x += feed_forward(layer / "mlp", normed(layer / "post_attention_layernorm", x));
  }
  return head(s, normed(s / "model.norm", x), table, normal(0, 0.02));
}

SCORIA_RECIPE(forward<network>, update);
