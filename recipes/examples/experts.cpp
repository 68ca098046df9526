// A small transformer whose feed-forward layers are mixtures: each token uses 4 of 32 experts.
#include <scoria/experts.h>
#include <scoria/optim.h>
#include <scoria/recipe.h>
#include <scoria/rotary.h>

using namespace scoria;

const Hyper<int> depth{"depth", 2}, width{"width", 128}, experts{"experts", 32}, active{"active", 4};

Tensor mixture(Scope s, Tensor x) {
  const Routing to = route(s / "router", x, experts, active);
  const Tensor h = square(relu(expert_linear(s / "up", to.spread(x), to, width)));
  return expert_linear(s / "down", h * to.weights.unsqueeze(-1), to, width).sum(-2);
}

Tensor attend(Scope s, Tensor x) {
  const auto heads = [&](const char* name) { return linear(s / name, x, width).unflatten(-1, {4, -1}); };
  const Tensor positions = arange(x.size(1)), q = Rotary()(heads("q"), positions), k = Rotary()(heads("k"), positions);
  return linear(s / "out", attention(q, k, heads("v"), {.causal = true}).flatten(2), width);
}

Tensor forward(Scope s, Tensor tokens, int vocab) {
  Tensor x = embedding(s / "table", tokens, vocab, width);
  for (const Scope block : s.blocks(depth)) {
    x += attend(block / "attention", rms_norm(x));
    x += mixture(block / "mixture", rms_norm(x));
  }
  return linear(s / "head", rms_norm(x), vocab);
}

void update(Params params, Clock clock) { adam(params, 0.004 * minimum(2 * (1 - clock.progress), 1)); }

SCORIA_RECIPE(forward, update);
