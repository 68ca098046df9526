// The recipe of the stored run and workspace.
#include <scoria/recipe.h>
using namespace scoria;

const Hyper<double> lr{"lr", 0.5, {0.1, 10}};

Tensor forward(Scope s, Tensor tokens, int vocab) {
  return linear(s / "head", embedding(s / "table", tokens, vocab, 2), vocab);
}

void update(Params params, Clock /*clock*/) {
  for (const Param p : params)
    p.assign(p.value() - lr * assign(p.state("momentum"), 0.5 * p.state("momentum") + p.grad()));
}

SCORIA_RECIPE(forward, update);
