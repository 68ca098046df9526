// GPT-2 (Radford et al., 2019), without dropout. A job file sets the values here and in scoria/decoder.h.
#include <scoria/decoder.h>

using namespace scoria;
using namespace decoder;

const Hyper<int> most_positions{"most_positions", 1024};

// Hugging Face stores these matrices as [inputs, outputs].
Tensor affine(Scope s, Tensor x, int64_t outputs, double deviation = 0.02) {
  const Tensor y = linear(x, weights(s / "weight", {x.size(-1), outputs}, deviation).t());
  return y + param(s / "bias", {outputs}, zeros, weight_type());
}

Tensor standardized(Scope s, Tensor x) {
  const Tensor gain = param(s / "weight", {dim}, ones, weight_type());
  return layer_norm(x, norm_eps) * gain + param(s / "bias", {dim}, zeros, weight_type());
}

Tensor network(Scope root, Tensor tokens, const Sequence& sequence, int vocab) {
  require(tokens.size(1) <= most_positions, "the context is longer than the model's n_positions");
  const Scope s = root / "transformer";
  const double small = 0.02 / std::sqrt(2 * layers);
  const Tensor table = weights(s / "wte.weight", {vocab, dim}, 0.02);
  Tensor x = embedding(tokens, table);
  x += embedding(sequence.positions, weights(s / "wpe.weight", {most_positions, dim}, 0.02));
  for (const Scope layer : s.blocks("h", layers)) {
    const Tensor all = affine(layer / "attn.c_attn", standardized(layer / "ln_1", x), 3 * int64_t{dim});
    const auto [q, k, v] = all.unflatten(-1, {-1, head_dim}).chunk<3>(2);
    x += affine(layer / "attn.c_proj", sequence.attend(q, k, v).flatten(2), dim, small);
    const Tensor h = gelu_tanh(affine(layer / "mlp.c_fc", standardized(layer / "ln_2", x), hidden_dim));
    x += affine(layer / "mlp.c_proj", h, dim, small);
  }
  return head(root, standardized(s / "ln_f", x), table);
}

SCORIA_RECIPE(forward<network>, update);
