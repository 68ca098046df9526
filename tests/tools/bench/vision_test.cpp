#include <scoria/vision.h>

#include <cmath>
#include <limits>

#include "support/programs.h"

namespace scoria {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

using Layer = std::function<Tensor(Tensor)>;

Scope name() { return Scope() / "layer"; }

// Outputs "y", and "dx" for the gradient "dy".
Program record_layer(const Dims& shape, const Layer& layer) {
  return record_main([&] {
    const Tensor x = input("x", shape), y = layer(x);
    const Shape result = y.shape();
    output("y", y);
    output("dx", grad((y * input("dy", {result.begin(), result.end()})).sum(), x));
  });
}

NamedValues interpret(const Dims& shape, const Layer& layer, const Values& x, const Values& dy) {
  return Interpreter(record_layer(shape, layer)).run("main", {{"x", x}, {"dy", dy}});
}

struct Pooling {
  int64_t height, width;
  int window, stride, padding;
};

// Both pools of one channel, a window at a time.
NamedValues pool_by_hand(const Pooling& p, const Values& x, const Values& dy) {
  NamedValues result{{"max.dx", Values(x.size())}, {"avg.dx", Values(x.size())}};
  size_t out = 0;
  for (int64_t top = -p.padding; top + p.window <= p.height + p.padding; top += p.stride) {
    for (int64_t left = -p.padding; left + p.window <= p.width + p.padding; left += p.stride, ++out) {
      int64_t best = -1;
      double sum = 0;
      for (int64_t row = std::max<int64_t>(top, 0); row < std::min(top + p.window, p.height); ++row) {
        for (int64_t column = std::max<int64_t>(left, 0); column < std::min(left + p.window, p.width); ++column) {
          const int64_t at = row * p.width + column;
          if (best < 0 || x[at] > x[best]) best = at;
          sum += x[at];
          result["avg.dx"][at] += dy.at(out) / (p.window * p.window);
        }
      }
      result["max.y"].push_back(x[best]);
      result["max.dx"][best] += dy.at(out);
      result["avg.y"].push_back(sum / (p.window * p.window));
    }
  }
  return result;
}

TEST(Vision, PoolsMatchPlainLoopsThoughManyValuesTie) {
  for (const Pooling p : std::initializer_list<Pooling>{{8, 6, 3, 2, 1},
                                                        {7, 9, 3, 2, 1},
                                                        {5, 4, 2, 2, 0},
                                                        {4, 5, 3, 1, 1},
                                                        {9, 7, 2, 3, 1},
                                                        {1, 2, 5, 2, 2},
                                                        {3, 3, 3, 4, 0}}) {
    for (const std::string kind : {"max", "avg"}) {
      SCOPED_TRACE(fmt::format("{} of {} by {}", kind, p.height, p.width));
      const Program program = record_layer({1, p.height, p.width, 1}, [&](Tensor x) {
        return (kind == "max" ? max_pool2d : avg_pool2d)(x, p.window, {p.stride, p.padding}, {});
      });
      NamedValues inputs = random_inputs(program.functions[0], 3);
      for (double& x : inputs["x"]) x = std::round(x) - 2;  // Three values, all below a padding of zeros.
      NamedValues expected = pool_by_hand(p, inputs["x"], inputs["dy"]),
                  actual = Interpreter(program).run("main", inputs);
      EXPECT_THAT(actual["y"], Pointwise(DoubleNear(1e-12), expected[kind + ".y"]));
      EXPECT_THAT(actual["dx"], Pointwise(DoubleNear(1e-12), expected[kind + ".dx"]));
    }
  }
}

TEST(Vision, MaxPoolingPassesANanOn) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const Values x{nan, 1, 2, 3, 4, 5, /**/ 6, 7, 8, nan, 9, 1};
  EXPECT_THAT(interpret({1, 2, 6, 1}, [](Tensor image) { return max_pool2d(image, 2); }, x, {1, 1, 1})["y"],
              ElementsAre(testing::IsNan(), testing::IsNan(), 9));
}

TEST(Vision, PadsAndUpsamples) {
  NamedValues padded =
      interpret({2, 1}, [](Tensor x) { return pad(x, -1, 1, 2, 9); }, {1, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT_THAT(padded["y"], ElementsAre(9, 1, 9, 9, 9, 2, 9, 9));
  EXPECT_THAT(padded["dx"], ElementsAre(2, 6));
  NamedValues grown =
      interpret({1, 1, 2, 2}, [](Tensor x) { return upsample_nearest2d(x, 2); }, {1, 2, 3, 4}, Values(16, 1));
  EXPECT_THAT(grown["y"], ElementsAre(1, 2, 1, 2, 3, 4, 3, 4, 1, 2, 1, 2, 3, 4, 3, 4));
  EXPECT_THAT(grown["dx"], ElementsAre(4, 4, 4, 4));
}

TEST(Vision, BatchNormKeepsRunningStatisticsAndUsesThemOutsideTraining) {
  Recorder recorder;
  const auto body = [] { output("y", batch_norm(name(), input("x", {2, 1, 1, 2}), {.epsilon = 0, .momentum = 0.5})); };
  recorder.record("train", body);
  recorder.record("evaluate", body, /*training=*/false);
  recorder.record_initializer("start", StateKind::saved);
  Interpreter interpreter(recorder.program());
  interpreter.run("start");
  interpreter.state("layer.weight") = {1, 3};
  interpreter.state("layer.bias") = {0, 10};
  const NamedValues inputs{{"x", {1, -2, 3, 2}}};  // Means 2 and 0; unbiased variances 2 and 8.
  EXPECT_THAT(interpreter.run("train", inputs)["y"], ElementsAre(-1, 7, 1, 13));
  EXPECT_THAT(
      interpreter.run("evaluate", inputs)["y"],
      Pointwise(DoubleNear(1e-12), {0.0, 10 - 6 / std::sqrt(4.5), 2 / std::sqrt(1.5), 10 + 6 / std::sqrt(4.5)}));
  EXPECT_THAT(interpreter.state("layer.running_mean"), ElementsAre(1, 0));
  EXPECT_THAT(interpreter.state("layer.running_var"), ElementsAre(1.5, 4.5));
}

Tensor by_definition(Tensor x, const Shape& grouped, const Axes& axes) {
  const Tensor values = x.reshape(grouped), centered = values - values.mean(axes, true);
  const Tensor y = (centered / sqrt(square(centered).mean(axes, true) + 1e-5)).reshape(x.shape());
  return y * param(name() / "weight", {6}, ones) + param(name() / "bias", {6}, zeros);
}

TEST(Vision, NormsMatchTheirDefinitionsInValueAndGradient) {
  const std::vector<std::pair<Layer, Layer>> pairs{
      {[](Tensor x) { return batch_norm(name(), x); }, [](Tensor x) { return by_definition(x, {-1, 6}, 0); }},
      {[](Tensor x) { return group_norm(name(), x, 2); },
       [](Tensor x) { return by_definition(x, {3, -1, 2, 3}, {1, 3}); }}};
  const auto run = [](const Layer& layer) {
    const Program program = record_layer({3, 5, 4, 6}, layer);
    Interpreter interpreter(program);
    interpreter.state("layer.weight") = {1, 2, 3, 4, 5, 6};
    interpreter.state("layer.bias") = {3, 1, 4, 1, 5, 9};
    return interpreter.run("main", random_inputs(program.functions[0], 5));
  };
  for (const auto& [layer, definition] : pairs) {
    const NamedValues actual = run(layer);
    for (const auto& [result, expected] : run(definition))
      EXPECT_LT(relative_error(actual.at(result), expected), 1e-12);
  }
}

TEST(Vision, CompiledLayersMatchTheInterpreterEvenFarFromZeroMean) {
  const Program program = record_layer({3, 6, 7, 8}, [](Tensor x) {
    // In f32, the plain mean of squares less the squared mean would keep two digits of this variance.
    x = batch_norm(name() / "batch", x + 200) + group_norm(name() / "group", x + 200, 2);
    x = upsample_nearest2d(max_pool2d(x, 3, {.stride = 2, .padding = 1}), 2);
    return avg_pool2d(conv2d(name() / "conv", x, 4, 1, {.groups = 2, .bias = true}), 2);
  });
  const auto device = open_device("cpu", 2);
  expect_compiled_as_interpreted(program, *device, device->target(), 1e-4);
}

TEST(Vision, StochasticDepthDropsWholeExamplesAndOnlyInTraining) {
  Recorder recorder;
  const auto body = [] { output("y", stochastic_depth(name(), full({1000, 1, 2, 1}, 3.0), 0.25)); };
  recorder.record("train", body);
  recorder.record("evaluate", body, /*training=*/false);
  Interpreter interpreter(recorder.program());
  const Values y = interpreter.run("train")["y"];
  for (size_t i = 0; i < y.size(); i += 2) ASSERT_EQ(y[i], y[i + 1]);
  EXPECT_THAT(y, testing::Each(testing::AnyOf(0, DoubleNear(4, 1e-12))));
  EXPECT_NEAR(std::ranges::count(y, 0.0) / 2000.0, 0.25, 0.05);
  EXPECT_THAT(interpreter.run("evaluate")["y"], testing::Each(3));
}

TEST(Vision, ErrorsNameTheCause) {
  const auto error = [](const Dims& shape, const Layer& layer) {
    return error_of([&] { record_layer(shape, layer); });
  };
  const Dims image{1, 2, 2, 6};
  EXPECT_THAT(error({2, 2, 6}, [](Tensor x) { return max_pool2d(x, 2); }), HasSubstr("[batch, height, width"));
  EXPECT_THAT(error(image, [](Tensor x) { return max_pool2d(x, 3); }), HasSubstr("a window of 3 does not fit"));
  EXPECT_THAT(error(image, [](Tensor x) { return avg_pool2d(x, 2, {.padding = 2}); }), HasSubstr("half the window"));
  EXPECT_THAT(error(image, [](Tensor x) { return group_norm(name(), x, 4); }), HasSubstr("6 channels cannot make 4"));
  EXPECT_THAT(error(image, [](Tensor x) { return conv2d(name(), x, 4, 1, {.groups = 0}); }), HasSubstr("0 groups"));
  EXPECT_THAT(error(image, [](Tensor x) { return pad(x, 1, -1, 0); }), HasSubstr("must not be negative"));
  EXPECT_THAT(error({1, 1, 1, 6}, [](Tensor x) { return batch_norm(name(), x); }), HasSubstr("more than one value"));
}

}  // namespace
}  // namespace scoria
