// Brax's PPO teaches its ant to walk. The physics is part of the graph.
#include "agents.h"
#include "ant.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> width{"value_width", sized(32, 256)};
const Hyper<int> minibatches{"minibatches", sized(8, 32)};
const Hyper<int> epochs{"epochs", 2};
const Hyper<int> iterations{"solver_iterations", 6};
const Hyper<double> lr{"lr", sized(1e-3, 3e-4)};

// A world gives kRuns runs of kRun steps for each update.
constexpr int kRun = 5, kRuns = 4, kTicks = 5, kLongest = 20, kSeen = ant::kNumbers - 2, kActions = ant::kActions;
constexpr double kDiscount = 0.97, kLambda = 0.95, kClip = 0.3, kEntropyWeight = 0.01, kRewardScale = 0.1;

Tensor network(Scope s, Tensor x, int layers, int size, int outputs) {
  for (int i = 0; i < layers; ++i) x = silu(linear(s / i, x, size, {.bias = true}));
  return linear(s / layers, x, outputs, {.bias = true});
}

// A normal distribution, whose samples become actions through a tanh.
struct Policy {
  Tensor mean, spread;

  Policy(Scope s, Tensor seen) {
    const auto [low, high] = network(s, seen, 4, 32, 2 * kActions).halves(-1);
    mean = low;
    spread = softplus(high) + 1e-3;
  }

  Tensor sample(Scope name) const { return mean + spread * randn(name, mean.shape()); }
  // Both lack a constant. The first also lacks the tanh's slope, which cancels in a ratio.
  Tensor log_density(Tensor raw) const { return (-square((raw - mean) / spread) / 2 - log(spread)).sum(-1); }
  Tensor entropy(Tensor raw) const { return (log(spread) - 2 * (raw + softplus(-2 * raw))).sum(-1).mean(); }
};

// Of all that has been seen.
struct Statistics {
  Scope s;
  Tensor count = state(s / "count", {}), mean = state(s / "mean", {kSeen}),
         variance = state(s / "variance", {kSeen}, ones);

  Tensor normalized(Tensor seen) const { return (seen - mean) * rsqrt(variance + 1e-12); }

  // Updates have equal numbers of rows.
  void add(Tensor rows) const {
    const Tensor share = 1 / assign(count, count + 1), next = assign(mean, lerp(mean, rows.mean({0, 1, 2}), share));
    assign(variance, lerp(variance + square(mean - next), square(rows - next).mean({0, 1, 2}), share));
  }
};

Tensor step(Tensor now, Tensor actions) {
  for (int i = 0; i < kTicks; ++i) now = ant::tick(now, actions, iterations);
  return now;
}

void workload(Scope root) {
  require(minibatches > 0 && minibatches % kRuns == 0, "minibatches must be a multiple of 4");
  // A minibatch takes one run from each group of worlds, so that none leaves its device.
  const int64_t groups = batch_size(16, 1024), members = minibatches / kRuns, worlds = groups * members;
  count_items(static_cast<double>(worlds * kRuns * kRun), "steps");
  const auto of_worlds = [&](const char* name, int64_t size) { return cache(root / name, {groups, members, size}); };
  // A row of the history has what was seen before and after and what was drawn, and then these.
  enum : uint8_t { density = 2 * kSeen + kActions, reward, fell, timed_out, row_width };
  const auto history = [&] { return cache(root / "history", {groups, members, int64_t{kRuns} * kRun, row_width}); };
  const auto order = [&] { return cache(root / "order", {groups, int64_t{epochs} * minibatches}, DType::i32); };

  stage("act", int64_t{kRuns} * kRun, [&](Tensor time) {
    const Episodes episodes{root, {groups, members, 1}, kLongest};
    // As in Brax, a world begins each episode alike.
    const Tensor first =
        ant::start(random_uniform("places", {groups, members, ant::kPlaces}).flatten(0, 1),
                   random_normal("speeds", {groups, members, ant::kNumbers - ant::kPlaces}).flatten(0, 1));
    const Tensor kept = of_worlds("numbers", ant::kNumbers),
                 now = where(episodes.age() == 0, first.view_as(kept), kept);
    const Policy policy(root / "policy", Statistics{root / "seen"}.normalized(now.narrow(2, 2, kSeen)));
    const Tensor raw = policy.sample(root / "noise"), actions = tanh(raw);
    const Tensor after = assign(kept, step(now.flatten(0, 1), actions.flatten(0, 1)).view_as(kept));
    const Tensor gain =
        (ant::part(after, 0) - ant::part(now, 0)) / (kTicks * ant::kTick) + 1 - square(actions).sum(2, true) / 2;
    const Tensor has_fallen = abs(ant::part(after, 2) - 0.6) > 0.4, is_over = episodes.advance(gain, has_fallen);
    const Tensor row =
        cat({now.narrow(2, 2, kSeen), after.narrow(2, 2, kSeen), raw, policy.log_density(raw).unsqueeze(2),
             kRewardScale * gain, has_fallen.to(DType::f32), (is_over & !has_fallen).to(DType::f32)},
            2);
    assign(history(), history().index_copy(2, time, row.unsqueeze(2)));
  });

  stage("shuffle", 1, [&](Tensor) {
    Statistics{root / "seen"}.add(history().narrow(3, 0, kSeen));
    assign(order(), argsort(rand(root / "shuffle", {groups, epochs, minibatches})).flatten(1));
  });

  stage("learn", int64_t{epochs} * minibatches, [&](Tensor number) {
    const Tensor runs = history().view({groups, minibatches, -1});
    const Tensor chosen = order().index_select(1, number).unsqueeze(2).expand({groups, 1, runs.size(2)});
    const Tensor rows = gather(runs, 1, chosen).view({groups, kRun, row_width});
    const auto field = [&](int index) { return rows.select(2, index); };
    const Tensor seen = Statistics{root / "seen"}.normalized(
        cat({rows.narrow(2, 0, kSeen), rows.narrow(1, kRun - 1, 1).narrow(2, kSeen, kSeen)}, 1));
    const Policy policy(root / "policy", seen.narrow(1, 0, kRun));
    const Tensor values = network(root / "value", seen, 5, width, 1).squeeze(2), old = values.detach();

    // The targets come from the values as they are now. A step that only the time limit ended teaches nothing.
    const Tensor counts = 1 - field(timed_out), goes_on = kDiscount * (1 - field(fell));
    const auto surprise = [&](Tensor later) {
      return counts * (field(reward) + goes_on * later.narrow(1, 1, kRun) - old.narrow(1, 0, kRun));
    };
    const Tensor targets =
        old.narrow(1, 0, kRun) + linear_scan(kLambda * goes_on * counts, surprise(old), 1, /*reverse=*/true);
    const Tensor advantages = surprise(cat({targets, old.narrow(1, kRun, 1)}, 1));
    const Tensor loss = clipped_loss(policy.log_density(rows.narrow(2, int64_t{2} * kSeen, kActions)) - field(density),
                                     advantages, kClip) +
                        square(targets - values.narrow(1, 0, kRun)).mean() / 4 -
                        kEntropyWeight * policy.entropy(policy.sample(root / "entropy"));
    report("loss", loss);
    adam(gradients(loss), lr);
  });
}

SCORIA_WORKLOAD(workload);
