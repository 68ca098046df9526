// The gated delta rule (Yang et al., 2024): a memory that decays, and corrects what it holds under each key.
#include <scoria/optim.h>
#include <scoria/recipe.h>
using namespace scoria;

const Hyper<int> width{"width", 128};

Tensor mix(Scope s, Tensor x) {
  constexpr int64_t kHead = 32;
  const int64_t heads = width / kHead;
  const auto [q, k, v] = linear(s / "in", x, 3L * width).unflatten(-1, {-1, kHead}).chunk<3>(2);
  const auto [kept, rate] = sigmoid(linear(s / "gates", x, 2 * heads) + 2).unsqueeze(-1).chunk(2, 2);
  const auto turn = [](const std::vector<Tensor>& carry, const std::vector<Tensor>& now) {
    const Tensor query = now[0].unsqueeze(-1), key = now[1].unsqueeze(-1), old = carry[0] * now[3].unsqueeze(-1);
    const Tensor memory = old + key * (now[4] * (now[2] - (old * key).sum(2))).unsqueeze(2);
    return Scanned{{memory}, {(memory * query).sum(2)}};
  };
  const Scanned read =
      scan(turn, {zeros({x.size(0), heads, kHead, kHead})}, {normalize(q, -1), normalize(k, -1), v, kept, rate}, 1);
  return linear(s / "out", read.outputs[0].flatten(2), width);
}

Tensor forward(Scope s, Tensor tokens, int vocab) {
  Tensor x = embedding(s / "table", tokens, vocab, width);
  for (const Scope block : s.blocks(2)) x += mix(block, rms_norm(x));
  return linear(s / "head", rms_norm(x), vocab);
}

void update(Params params, Clock /*clock*/) { adam(params, 3e-3); }

SCORIA_RECIPE(forward, update);
