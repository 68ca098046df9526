// One attention layer that keeps its keys and values while sampling, and so computes each position once.
#include <scoria/recipe.h>
using namespace scoria;

constexpr int kWidth = 32;

Tensor embed(Scope s, Tensor tokens, Tensor positions, int vocab) {
  return embedding(s / "token", tokens, vocab, kWidth) + embedding(s / "position", positions, context_length(), kWidth);
}

Tensor forward(Scope s, Tensor tokens, int vocab) {
  const Tensor x = embed(s, tokens, arange(tokens.size(1)), vocab);
  const auto head = [&](const char* name) { return linear(s / name, x, kWidth).unsqueeze(2); };
  return linear(s / "head", x + attention(head("q"), head("k"), head("v"), {.causal = true}).squeeze(2), vocab);
}

Tensor decode(Scope s, Tensor token, Tensor position, int vocab) {
  const Tensor x = embed(s, token, position, vocab);
  const Tensor slots = arange(context_length());
  const auto remembered = [&](const char* name) {
    const Tensor past = cache(s / name / "past", {context_length(), kWidth});
    return assign(past, past.index_copy(0, position, linear(s / name, x, kWidth)[0]));
  };
  const Tensor scores = matmul(linear(s / "q", x, kWidth), remembered("k").t()) / std::sqrt(kWidth);
  const Tensor weights = softmax(where(slots <= position, scores, -1e30), -1);
  return linear(s / "head", x + matmul(weights, remembered("v")), vocab);
}

void update(Params params, Clock /*clock*/) {
  for (const Param p : params) p.assign(p.value() - 0.5 * p.grad());
}

SCORIA_RECIPE(forward, update, .decode = decode);
