// Deep Q-learning (Mnih et al., 2015) balances a pole on a cart. The simulation and the replay buffer are in the graph.
#include "agents.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> world_count{"worlds", sized(16, 128)};
const Hyper<int> capacity{"capacity", sized(8192, 131072)};
const Hyper<int> interval{"interval", 10};            // The worlds' steps between updates.
const Hyper<int> target_period{"target_period", 10};  // In updates, as is the next.
const Hyper<int> exploration{"exploration", 200};
const Hyper<double> lr{"lr", sized(3e-3, 2.5e-4)};

constexpr int kNumbers = 4;

// The equations and constants of Barto, Sutton and Anderson (1983), with no friction.
Transition balance(Tensor now, Tensor pushes_right) {
  constexpr double kGravity = 9.8, kMass = 1.1, kPoleMass = 0.1, kHalfLength = 0.5, kForce = 10, kTick = 0.02;
  const Tensor angle = column(now, 2), spin = column(now, 3);
  const Tensor thrust =
      (where(pushes_right, kForce, -kForce) + kPoleMass * kHalfLength * square(spin) * sin(angle)) / kMass;
  const Tensor turning = (kGravity * sin(angle) - cos(angle) * thrust) /
                         (kHalfLength * (4.0 / 3 - kPoleMass * square(cos(angle)) / kMass));
  const Tensor speeding = thrust - kPoleMass * kHalfLength * turning * cos(angle) / kMass;
  const Tensor after = now + kTick * cat({column(now, 1), speeding, spin, turning}, 1);
  return {after, full(angle.shape(), 1.0), (abs(column(after, 0)) > 2.4) | (abs(column(after, 2)) > 0.2094)};
}

// The worth of pushing left, and right.
Tensor worth(Scope s, Tensor x) {
  x = relu(linear(s / 0, x, 120, {.bias = true}));
  return linear(s / 2, relu(linear(s / 1, x, 84, {.bias = true})), 2, {.bias = true});
}

void workload(Scope root) {
  const Worlds worlds{root / "worlds", world_count, kNumbers, 500};
  const int64_t batch = batch_size(512, 65536);
  require(world_count > 0 && capacity % world_count == 0, "capacity must be a multiple of worlds");
  count_items(static_cast<double>(worlds.count * interval), "steps");
  // A row has the numbers before and after, and then these.
  enum : uint8_t { action = 2 * kNumbers, reward, goes_on, row_width };
  const auto replay = [&] { return cache(root / "replay", {capacity, row_width}); };

  stage("act", interval, [&](Tensor time) {
    const Tensor seen = worlds.now(), draws = rand(root / "draws", {worlds.count, 2});
    const Tensor explores = column(draws, 0) < maximum(1 - 0.95 * step_number() / exploration, 0.05);
    const Tensor pushes_right = where(explores, 2 * column(draws, 1), worth(root / "q", seen).argmax(1, true)) >= 1;
    const Transition step = worlds.advance(balance(seen, pushes_right));
    const Tensor row =
        cat({seen, step.after, where(pushes_right, 1.0, 0.0), step.reward, where(step.is_over, 0.0, 0.99)}, 1);
    const Tensor slots =
        remainder(step_number() * interval + time, capacity / world_count) * worlds.count + arange(worlds.count);
    assign(replay(), index_add(replay(), slots, row - embedding(slots, replay())));
  });

  stage("learn", 1, [&](Tensor) {
    const Tensor filled = minimum((step_number() + 1.0) * (worlds.count * interval), capacity);
    const Tensor rows = embedding(floor(rand(root / "chosen", {batch}) * filled).to(DType::i32), replay());
    const Tensor both = worth(root / "q", rows.narrow(1, 0, kNumbers));
    const Tensor later = worth(root / "target.q", rows.narrow(1, kNumbers, kNumbers)).amax(1, true).detach();
    const Tensor expected = lerp(column(both, 0), column(both, 1), column(rows, action));
    const Tensor loss = square(expected - column(rows, reward) - column(rows, goes_on) * later).mean();
    report("loss", loss);
    const Params learning = gradients(loss).matching("q.*");
    adam(learning, lr);
    for (const Param p : learning) {
      const Tensor copy = param(root / "target" / p.name(), p.shape(), zeros);
      assign(copy, where(remainder(step_number(), target_period) == 0, p.value(), copy));
    }
  });
}

SCORIA_WORKLOAD(workload);
