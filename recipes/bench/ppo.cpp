// PPO teaches a one-legged hopper to stay up and move on. The simulation is part of the graph.
#include <scoria/sequences.h>

#include "agents.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> width{"width", sized(32, 256)};
const Hyper<int> horizon{"horizon", 10};
const Hyper<int> epochs{"epochs", 4};
const Hyper<int> minibatches{"minibatches", sized(4, 32)};
const Hyper<double> lr{"lr", sized(1e-3, 3e-4)};

constexpr int kNumbers = 11, kActions = 3, kSubsteps = 4;

// A body of unit mass on a springy leg, in a plane. The actions turn the hip, stretch the leg and turn the ankle.
Transition hop(Tensor now, Tensor actions) {
  constexpr double kTick = 0.008, kGravity = 9.8, kSpring = 400, kDamping = 10, kFriction = 0.9;
  enum : uint8_t { lift, pitch, lean, stretch, ankle };  // Their rates follow them, and then the speed.
  Tensor places = now.narrow(1, 0, 5), rates = now.narrow(1, 5, 5), speed = column(now, 10);
  const Tensor push = clamp(actions, -1, 1), hip = column(push, 0);
  repeat(kSubsteps, [&](int) {
    const auto at = [&](int number) { return column(places, number); };
    const auto rate = [&](int number) { return column(rates, number); };
    const Tensor leg = 1 + 0.2 * at(stretch), depth = leg * cos(at(lean)) - 1 - at(lift);
    const Tensor support = where(depth > 0, relu(kSpring * depth - kDamping * rate(lift)), 0);
    const Tensor grip = -kFriction * support * tanh(2 * (speed + leg * cos(at(lean)) * rate(lean)));
    const Tensor from_ground = leg * (support * sin(at(lean)) + grip * cos(at(lean))) + 0.15 * support * at(ankle);
    const auto servo = [&](int number, int action) {
      return 200 * (column(push, action) - at(number)) - 25 * rate(number);
    };
    rates += kTick * cat({support - kGravity, -2 * hip - 2 * rate(pitch), 2 * (from_ground + 2 * hip) - 2 * rate(lean),
                          servo(stretch, 1), servo(ankle, 2)},
                         1);
    places += kTick * rates;
    speed += kTick * grip;
  });
  const Tensor has_fallen = (column(places, lift) < -0.3) | (abs(column(places, pitch)) > 0.4);
  return {cat({places, rates, speed}, 1), 1 + speed - 1e-3 * square(push).sum(1, true), has_fallen};
}

Tensor network(Scope s, Tensor x, int outputs, double last_gain) {
  const auto dense = [&](int number, int count, double gain) {
    return linear(s / number, x, count, {.init = normal(0, gain / std::sqrt(x.size(-1))), .bias = true});
  };
  for (int number = 0; number < 2; ++number) x = tanh(dense(number, width, std::sqrt(2)));
  return dense(2, outputs, last_gain);
}

void workload(Scope root) {
  const Worlds worlds{root / "worlds", batch_size(32, 128), kNumbers, 1000};
  const int64_t samples = worlds.count * horizon, updates = int64_t{epochs} * minibatches;
  require(samples % minibatches == 0, "minibatches must divide the batch size times the horizon");
  count_items(static_cast<double>(samples), "steps");
  const auto mean_action = [&](Tensor seen) { return network(root / "actor", seen, kActions, 0.01); };
  const auto value_of = [&](Tensor seen) { return network(root / "critic", seen, 1, 1); };
  const auto log_spread = [&] { return param(root / "log_std", {kActions}, zeros); };
  const auto log_density = [&](Tensor noise) { return (-square(noise) / 2 - log_spread()).sum(1, true); };
  // A row of the history has what was seen and done, and then these.
  enum : uint8_t { density = kNumbers + kActions, value, reward, goes_on, row_width };
  const auto history = [&] { return cache(root / "history", {worlds.count, horizon, row_width}); };
  const auto advantages = [&] { return cache(root / "advantages", {samples, 1}); };
  const auto order = [&] { return cache(root / "order", {updates, samples / minibatches}, DType::i32); };

  stage("act", horizon, [&](Tensor time) {
    const Tensor seen = worlds.now(), noise = randn(root / "noise", {worlds.count, kActions});
    const Tensor actions = mean_action(seen) + exp(log_spread()) * noise;
    const Transition step = worlds.advance(hop(seen, actions));
    // Scaled, so that the values stay near the size that the critic starts with.
    const Tensor row =
        cat({seen, actions, log_density(noise), value_of(seen), 0.05 * step.reward, where(step.is_over, 0.0, 0.99)}, 1);
    assign(history(), history().index_copy(1, time, row.unsqueeze(1)));
  });

  stage("judge", 1, [&](Tensor) {
    const auto all = [&](int field) { return history().select(2, field); };
    assign(advantages(),
           advantages_of(all(reward), all(value), value_of(worlds.now()), all(goes_on), 0.95).view({-1, 1}));
    assign(order(), argsort(rand(root / "shuffle", {epochs, samples})).view(order().shape()));
  });

  stage("learn", updates, [&](Tensor number) {
    const Tensor chosen = order()[number];
    const Tensor rows = embedding(chosen, history().flatten(0, 1)), seen = rows.narrow(1, 0, kNumbers);
    const Tensor noise = (rows.narrow(1, kNumbers, kActions) - mean_action(seen)) / exp(log_spread());
    const Experience old{column(rows, density), column(rows, value), embedding(chosen, advantages())};
    const Tensor loss = old.loss(log_density(noise), value_of(seen), 0.5);
    report("loss", loss);
    adam(clip_norm(gradients(loss), 0.5), lr, {.epsilon = 1e-5});
  });
}

SCORIA_WORKLOAD(workload);
