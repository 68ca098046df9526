// PPO learns Breakout from pixels, with the network of Mnih et al. (2015). The game is part of the graph.
#include <scoria/vision.h>

#include "agents.h"
#include "breakout.h"
using namespace scoria;
using namespace scoria::bench;

const Hyper<int> side{"side", sized(36, 84)};
const Hyper<int> channels{"channels", sized(8, 32)};
const Hyper<int> horizon{"horizon", sized(32, 128)};
const Hyper<int> epochs{"epochs", sized(2, 4)};
const Hyper<int> minibatches{"minibatches", sized(4, 16)};
const Hyper<double> lr{"lr", sized(2e-3, 2.5e-4)};

// An action lasts kSkipped frames, and the agent sees the ends of the last kStacked.
constexpr int kSkipped = 4, kStacked = 4, kLongest = 27000;

struct Opinion {
  Tensor log_probabilities, value;

  Opinion(Scope s, Tensor frames) {
    const auto init = [](int64_t inputs, double gain) { return normal(0, gain / std::sqrt(inputs)); };
    Tensor x = frames;
    const auto convolve = [&](int number, int outputs, int kernel, int stride) {
      x = relu(conv2d(s / number, x, outputs, kernel,
                      {.stride = stride, .init = init(x.size(3) * kernel * kernel, std::sqrt(2)), .bias = true}));
    };
    const auto dense = [&](const char* name, int outputs, double gain) {
      return linear(s / name, x, outputs, {.init = init(x.size(1), gain), .bias = true});
    };
    convolve(0, channels, 8, 4);
    convolve(1, 2 * channels, 4, 2);
    convolve(2, 2 * channels, 3, 1);
    x = x.flatten(1);
    x = relu(dense("hidden", 16 * channels, std::sqrt(2)));
    log_probabilities = log_softmax(dense("actor", breakout::kActions, 0.01), 1);
    value = dense("critic", 1, 1);
  }
};

void workload(Scope root) {
  const int64_t worlds = batch_size(32, 128), samples = worlds * horizon, updates = int64_t{epochs} * minibatches;
  require(samples % minibatches == 0, "minibatches must divide the batch size times the horizon");
  count_items(static_cast<double>(samples), "steps");
  const auto screens = [&] { return cache(root / "screens", {worlds, side, side, kStacked}); };
  const auto seen = [&] { return cache(root / "seen", {horizon, worlds, int64_t{side} * side * kStacked}); };
  enum : uint8_t { action, density, value, reward, goes_on, row_width };
  const auto history = [&] { return cache(root / "history", {horizon, worlds, row_width}); };
  const auto advantages = [&] { return cache(root / "advantages", {samples, 1}); };
  const auto order = [&] { return cache(root / "order", {updates, samples / minibatches}, DType::i32); };

  stage("act", horizon, [&](Tensor time) {
    // An episode is one ball, and the wall stays as that left it.
    const Episodes episodes{root, {worlds, 1}, kLongest};
    const Opinion opinion(root, screens());
    const Tensor chosen = multinomial(root / "action", exp(opinion.log_probabilities), 1);
    const Tensor kept = cache(root / "numbers", {worlds, breakout::kNumbers});
    breakout::Frame frame{where(episodes.age() == 0, breakout::served(kept, rand(root / "serve", {worlds, 2})), kept)};
    Tensor points = full({}, 0.0);
    for (int i = 0; i < kSkipped; ++i) points += (frame = breakout::next_frame(frame.numbers, chosen)).reward;
    const Tensor is_over = episodes.advance(points, frame.is_lost);
    const Tensor row = cat({chosen.to(DType::f32), gather(opinion.log_probabilities, 1, chosen), opinion.value,
                            sign(points), where(is_over, 0.0, 0.99)},
                           1);
    assign(history(), history().index_copy(0, time, row.unsqueeze(0)));
    assign(seen(), seen().index_copy(0, time, screens().view({1, worlds, -1})));
    assign(screens(),
           cat({screens().narrow(3, 1, kStacked - 1), breakout::drawn(assign(kept, frame.numbers), side).unsqueeze(3)},
               3));
  });

  stage("judge", 1, [&](Tensor) {
    const auto all = [&](int field) { return history().select(2, field).t(); };
    assign(advantages(), advantages_of(all(reward), all(value), Opinion(root, screens()).value, all(goes_on), 0.95)
                             .t()
                             .reshape({-1, 1}));
    assign(order(), argsort(rand(root / "shuffle", {epochs, samples})).view(order().shape()));
  });

  stage("learn", updates, [&](Tensor number) {
    const Tensor chosen = order()[number], rows = embedding(chosen, history().flatten(0, 1));
    const Opinion opinion(root, embedding(chosen, seen().flatten(0, 1)).view({-1, side, side, kStacked}));
    const Tensor logs = opinion.log_probabilities, entropy = -(exp(logs) * logs).sum(1).mean();
    const Experience old{column(rows, density), column(rows, value), embedding(chosen, advantages()), 0.1};
    const Tensor loss =
        old.loss(gather(logs, 1, column(rows, action).to(DType::i32)), opinion.value, 0.5) - 0.01 * entropy;
    report("loss", loss);
    adam(clip_norm(gradients(loss), 0.5), lr, {.epsilon = 1e-5});
  });
}

SCORIA_WORKLOAD(workload);
