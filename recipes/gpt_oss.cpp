// gpt-oss (OpenAI, 2025). A job file sets the values here, in scoria/decoder.h and in scoria/mixture.h.
#include <scoria/mixture.h>

using namespace scoria;
using namespace decoder;

// A letter for each layer, repeated as needed: L sees `local_span` positions, its own among them, and G all.
const Hyper<const char*> attention_layers{"attention_layers", "LG"};
const Hyper<int> local_span{"local_span", 128};
const Hyper<double> swiglu_limit{"swiglu_limit", 7};

Tensor self_attention(Scope s, Tensor x, const Sequence& sequence) {
  const double small = deviation_at(s.index());
  const Rotary rotate = rotary();
  const Tensor q = into_heads(s / "q_proj", x, heads, small, true),
               k = into_heads(s / "k_proj", x, kv_heads, small, true),
               v = into_heads(s / "v_proj", x, kv_heads, small, true);
  const Reach reach{.window = is_marked(attention_layers, s.index(), 'L') ? local_span - 1 : -1,
                    .sinks = weights(s / "sinks", {heads}, small)};
  const Tensor mixed = sequence.attend(rotate(q, sequence.positions), rotate(k, sequence.positions), v, reach);
  return project(s / "o_proj", mixed.flatten(2), dim, small, true);
}

// Hugging Face stores these matrices as [experts, inputs, outputs], with each gate beside its linear channel.
Tensor feed_forward(Scope s, Tensor x) {
  const double small = deviation_at(s.index());
  const Routing to =
      route(s / "router", x, experts, active_experts, {.balance_loss = balance_loss, .layer = drawn(small, true)});
  const auto bias = [&](const char* name, int64_t outputs) {
    return embedding(to.experts, weights(s / name, {experts, outputs}, small));
  };
  const int64_t both = 2 * int64_t{expert_dim};
  const Tensor up =
      expert_linear(to.spread(x), weights(s / "experts.gate_up_proj", {experts, dim, both}, small).t(), to.experts);
  const auto [gate, line] = Rotary::neighbours(up + bias("experts.gate_up_proj_bias", both));
  const Tensor low_gate = minimum(gate, swiglu_limit), share = to.weights.unsqueeze(-1);
  const Tensor h = low_gate * sigmoid(1.702 * low_gate) * (clamp(line, -swiglu_limit, swiglu_limit) + 1);
  const Tensor down =
      expert_linear(h * share, weights(s / "experts.down_proj", {experts, expert_dim, dim}, small).t(), to.experts);
  return down.sum(-2) + (share * bias("experts.down_proj_bias", dim)).sum(-2);
}

Tensor network(Scope s, Tensor tokens, const Sequence& sequence, int vocab) {
  const Tensor table = token_table(s, vocab, 0.02);
  Tensor x = embedding(tokens, table);
  for (const Scope layer : s.blocks("model.layers", layers)) {
    x += self_attention(layer / "self_attn", normed(layer / "input_layernorm", x), sequence);
    x += feed_forward(layer / "mlp", normed(layer / "post_attention_layernorm", x));
  }
  return head(s, normed(s / "model.norm", x), table);
}

SCORIA_RECIPE(forward<network>, update);
