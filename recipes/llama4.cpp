// Llama 4's language model. A job file sets the values here, in scoria/decoder.h and in scoria/mixture.h.
#include <scoria/mixture.h>

using namespace scoria;
using namespace decoder;

// A letter for each layer, repeated as needed. L rotates, and sees its own chunk of `local_span` positions, or all if
// that is 0. G does not rotate, and sees all.
const Hyper<const char*> attention_layers{"attention_layers", "L"};
const Hyper<int> local_span{"local_span", 0};
// Far into the context, a G layer's queries grow, so that its softmax stays sharp.
const Hyper<double> temperature_rate{"temperature_rate", 0};
const Hyper<int> temperature_span{"temperature_span", 8192};

Tensor self_attention(Scope s, Tensor x, const Sequence& sequence) {
  Tensor q = into_heads(s / "q_proj", x, heads, 0.02), k = into_heads(s / "k_proj", x, kv_heads, 0.02);
  const Tensor v = into_heads(s / "v_proj", x, kv_heads, 0.02);
  const bool is_local = is_marked(attention_layers, s.index(), 'L');
  if (is_local) {
    const Rotary rotate = rotary(/*pairs_neighbours=*/true);
    q = rotate(qk_norm ? rms_norm(q, norm_eps) : q, sequence.positions);
    k = rotate(qk_norm ? rms_norm(k, norm_eps) : k, sequence.positions);
  } else if (temperature_rate != 0) {
    q *= (1 + temperature_rate * log1p(floor_divide(sequence.positions + 1, temperature_span).to(DType::f32)))
             .unsqueeze(-1)
             .unsqueeze(-1);
  }
  const Tensor mixed = sequence.attend(q, k, v, {.chunk = is_local ? local_span : 0});
  return project(s / "o_proj", mixed.flatten(2), dim, deviation_at(s.index()));
}

// The router's weight goes on an expert's input. Hugging Face stores these matrices as [experts, inputs, outputs].
Tensor feed_forward(Scope s, Tensor x) {
  const double small = deviation_at(s.index());
  if (is_marked(feed_layers, s.index(), 'D')) return swiglu(s, x, hidden_dim, small, small);
  const Routing to = route(s / "router", x, experts, active_experts,
                           {.sigmoid = true, .normalizes = false, .balance_loss = balance_loss, .layer = drawn(small)});
  const Init gate_and_up = computed([](Scope name, const Shape& shape) {
    return randn(name, shape) *
           where(arange(shape[-1]) < expert_dim, 0.02,
                 deviation_at(static_cast<int>(std::strtol(name.name() + std::strlen("model.layers."), nullptr, 10))));
  });
  const Tensor first =
      param(s / "experts.gate_up_proj", {experts, dim, 2 * int64_t{expert_dim}}, gate_and_up, weight_type());
  const auto [gate, up] = expert_linear(to.spread(x) * to.weights.unsqueeze(-1), first.t(), to.experts).halves(-1);
  const Tensor down = expert_linear(
      silu(gate) * up, weights(s / "experts.down_proj", {experts, expert_dim, dim}, small).t(), to.experts);
  return down.sum(-2) + swiglu(s / "shared_expert", x, expert_dim, small, small);
}

Tensor network(Scope s, Tensor tokens, const Sequence& sequence, int vocab) {
  const Tensor table = token_table(s, vocab, 1);
  Tensor x = embedding(tokens, table);
  for (const Scope layer : s.blocks("model.layers", layers)) {
    x += self_attention(layer / "self_attn", normed(layer / "input_layernorm", x), sequence);
    x += feed_forward(layer / "feed_forward", normed(layer / "post_attention_layernorm", x));
  }
  return head(s, normed(s / "model.norm", x), table);
}

SCORIA_RECIPE(forward<network>, update);
