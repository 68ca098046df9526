// Steps the ant under given actions: each tick from the given state, and all of them from the first.
#include "../../../../recipes/bench/ant.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> worlds{"worlds", 4};
const Hyper<int> ticks{"ticks", 100};
const Hyper<int> iterations{"solver_iterations", 6};

void workload(Scope /*root*/) {
  count_items(1, "replays");
  stage("replay", 1, [](Tensor) {
    const Tensor states = random_normal("states", {worlds, ticks + 1, ant::kNumbers});
    const Tensor actions = random_normal("actions", {worlds, ticks, ant::kActions});
    const auto tick = [](const std::vector<Tensor>& carry, const std::vector<Tensor>& now) {
      const Tensor both = ant::tick(cat({carry[0], now[0]}), cat({now[1], now[1]}), iterations);
      return Scanned{{both.halves(0).low}, {both.halves(0).low, both.halves(0).high}};
    };
    const Scanned all = scan(tick, {states.select(1, 0)}, {states.narrow(1, 0, ticks), actions}, 1);
    expose("trajectories", all.outputs[0]);
    expose("ticks", all.outputs[1]);
  });
}

SCORIA_WORKLOAD(workload);
