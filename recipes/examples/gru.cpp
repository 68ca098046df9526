// Gated recurrent units (Cho et al., 2014), as PyTorch's with no biases.
#include <scoria/optim.h>
#include <scoria/recipe.h>
using namespace scoria;

const Hyper<int> width{"width", 128};

Tensor mix(Scope s, Tensor x) {
  const auto turn = [&](const std::vector<Tensor>& h, const std::vector<Tensor>& now) {
    const auto [x_reset, x_keep, x_new] = now[0].chunk<3>(-1);
    const auto [h_reset, h_keep, h_new] = linear(s / "hidden", h[0], 3L * width).chunk<3>(-1);
    const Tensor next = lerp(tanh(x_new + sigmoid(x_reset + h_reset) * h_new), h[0], sigmoid(x_keep + h_keep));
    return Scanned{{next}, {next}};
  };
  return scan(turn, {zeros({x.size(0), width})}, {linear(s / "in", x, 3L * width)}, 1).outputs[0];
}

Tensor forward(Scope s, Tensor tokens, int vocab) {
  Tensor x = embedding(s / "table", tokens, vocab, width);
  for (const Scope block : s.blocks(2)) x += mix(block, rms_norm(x));
  return linear(s / "head", rms_norm(x), vocab);
}

void update(Params params, Clock /*clock*/) { adam(params, 3e-3); }

SCORIA_RECIPE(forward, update);
