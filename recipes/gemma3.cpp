// Gemma 3's language model (Gemma Team, 2025). A job file sets the values here and in scoria/decoder.h.
#include <scoria/decoder.h>

using namespace scoria;
using namespace decoder;

// A letter for each layer, repeated as needed: L sees `local_span` positions, its own among them, and G all.
const Hyper<const char*> attention_layers{"attention_layers", "LLLLLG"};
const Hyper<int> local_span{"local_span", 512};
const Hyper<double> local_theta{"local_theta", 10000};
const Hyper<double> score_divisor{"score_divisor", 256};  // Its square root divides attention's scores.
const Hyper<double> logit_cap{"logit_cap", 0};

// The gains are stored less one.
Tensor normed_from_one(Scope s, Tensor x) {
  return rms_norm(x, norm_eps) * (1 + param(s / "weight", {x.size(-1)}, zeros, weight_type()));
}

Tensor self_attention(Scope s, Tensor x, const Sequence& sequence) {
  const bool is_local = is_marked(attention_layers, s.index(), 'L');
  const Rotary rotate = is_local ? Rotary{local_theta} : rotary();
  const auto turned = [&](const char* projection, const char* norm, int count) {
    return rotate(normed_from_one(s / norm, into_heads(s / projection, x, count, 0.02)), sequence.positions);
  };
  const Tensor q = turned("q_proj", "q_norm", heads), k = turned("k_proj", "k_norm", kv_heads);
  const Tensor mixed =
      sequence.attend(q, k, into_heads(s / "v_proj", x, kv_heads, 0.02),
                      {.window = is_local ? local_span - 1 : -1, .scale = 1 / std::sqrt(score_divisor)});
  return project(s / "o_proj", mixed.flatten(2), dim, 0.02);
}

Tensor feed_forward(Scope s, Tensor x) {
  const Tensor gate = project(s / "gate_proj", x, hidden_dim, 0.02), up = project(s / "up_proj", x, hidden_dim, 0.02);
  return project(s / "down_proj", gelu_tanh(gate) * up, dim, 0.02);
}

Tensor network(Scope s, Tensor tokens, const Sequence& sequence, int vocab) {
  const Tensor table = token_table(s, vocab, 0.02);
  Tensor x = embedding(tokens, table) * std::sqrt(dim);
  for (const Scope layer : s.blocks("model.layers", layers)) {
    const Tensor mixed = self_attention(layer / "self_attn", normed_from_one(layer / "input_layernorm", x), sequence);
    x += normed_from_one(layer / "post_attention_layernorm", mixed);
    const Tensor fed = feed_forward(layer / "mlp", normed_from_one(layer / "pre_feedforward_layernorm", x));
    x += normed_from_one(layer / "post_feedforward_layernorm", fed);
  }
  const Tensor logits = head(s, normed_from_one(s / "model.norm", x), table);
  return logit_cap > 0 ? logit_cap * tanh(logits / logit_cap) : logits;
}

SCORIA_RECIPE(forward<network>, update);
