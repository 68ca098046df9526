// Version 1 of the API for workloads. It must compile and give the same losses in every release.
#include <scoria/workload.h>
using namespace scoria;
using namespace scoria::bench;

void workload(Scope root) {
  const int64_t batch = batch_size(8, 4096);
  count_items(static_cast<double>(batch), "samples");
  const auto shift = [&] { return state(root / "shift", {}); };
  stage("drift", 2, [&](Tensor round) { assign(shift(), shift() + (round + step_number()) / 100); });
  train(
      [&] {
        const Tensor x = random_normal("x", {batch, 4}) + random_uniform("u", {batch, 4}) + shift();
        const Tensor logits = linear(root / "w", x, 3, {.bias = true});
        expose("logits", logits);
        return cross_entropy(logits, random_ids("y", {batch}, 3));
      },
      [](Params params) {
        const Params clipped = clip_norm(params, 1);
        sgd(clipped.matching("*.bias"), 0.1, {.momentum = 0.9});
        adam(clipped.rest(), 0.05, {.weight_decay = 0.01});
      });
}

SCORIA_WORKLOAD(workload);
