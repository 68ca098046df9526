// A bigram model that is scored, sampled and exported with the mean of its weights over all steps.
#include <scoria/recipe.h>
using namespace scoria;

const Hyper<double> lr{"lr", 5};

Tensor forward(Scope s, Tensor tokens, int vocab) {
  return linear(s / "head", embedding(s / "table", tokens, vocab, 32), vocab);
}

Tensor average(Param p) { return p.state("average", copy_of_param); }

void update(Params params, Clock clock) {
  for (const Param p : params) {
    const Tensor weight = p.assign(p.value() - lr * p.grad());
    assign(average(p), lerp(average(p), weight, 1 / (clock.step + 1)));
  }
}

SCORIA_RECIPE(forward, update, .eval_weight = average);
