// A bigram model that takes several gradient steps on each batch, as PPO's inner loop does.
#include <scoria/recipe.h>
using namespace scoria;

const Hyper<int> updates{"updates", 2};

Tensor forward(Scope s, Tensor tokens, int vocab) {
  return linear(s / "head", embedding(s / "table", tokens, vocab, 32), vocab);
}

Tensor step(Scope s, Tensor tokens, Tensor targets, int vocab, Clock /*clock*/) {
  const auto descend = [&] {
    const Tensor logits = transient(forward(s, tokens, vocab));
    for (const Param p : gradients(cross_entropy(logits, targets))) p.assign(p.value() - p.grad());
    return logits;
  };
  const Tensor first_logits = descend();
  repeat(updates - 1, [&](Tensor /*round*/) { descend(); });
  return first_logits;
}

SCORIA_RECIPE(forward, nullptr, .step = step);
