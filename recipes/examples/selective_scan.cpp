// Mamba's selective state space (Gu and Dao, 2023), without its convolution.
#include <scoria/optim.h>
#include <scoria/recipe.h>
using namespace scoria;

const Hyper<int> width{"width", 128};

Tensor mix(Scope s, Tensor x) {
  constexpr int64_t kStates = 16;
  const auto [u, gate, raw_step] = linear(s / "in", x, 3L * width).chunk<3>(-1);
  const auto [b, c] = linear(s / "select", x, 2 * kStates).unsqueeze(-1).chunk(2, -2);
  const Tensor step = softplus(raw_step - 3), rates = exp(param(s / "log_rates", {kStates, width}, uniform(0, 2.5)));
  // [batch, positions, states, width].
  const Tensor h = linear_scan(exp(-step.unsqueeze(2) * rates), b * (step * u).unsqueeze(2), 1);
  return linear(s / "out", (h * c).sum(2) * silu(gate), width);
}

Tensor forward(Scope s, Tensor tokens, int vocab) {
  Tensor x = embedding(s / "table", tokens, vocab, width);
  for (const Scope block : s.blocks(2)) x += mix(block, rms_norm(x));
  return linear(s / "head", rms_norm(x), vocab);
}

void update(Params params, Clock /*clock*/) { adam(params, 3e-3); }

SCORIA_RECIPE(forward, update);
