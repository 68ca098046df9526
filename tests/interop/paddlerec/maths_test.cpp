#include <cmath>
#include <numeric>
#include <random>

#include "engine/compiler/gpu/architecture.h"
#include "engine/graph/build.h"
#include "engine/nn/sparse_adam.h"
#include "engine/runtime/reference.h"
#include "interop/paddlerec/fixture.h"
#include "support/programs.h"
#include "tasks/rows/metrics.h"
#include "tasks/rows/retrieval.h"

namespace scoria::rows {
namespace {

constexpr int64_t kWidth = 9, kIds = 12;

// The loss pulls each row that is read towards a target.
Program table_program(const SparseAdamOptions& options, int64_t rows) {
  Recorder recorder({});
  recorder.record("step", [&] {
    SparseAdam adam(options);
    const Tensor table = param(Scope() / "table", {rows, kWidth}, zeros);
    const Tensor read = adam.look_up(table, input("ids", {kIds}, DType::i32));
    adam.step((square(read - input("targets", {kIds, kWidth})) * input("scale", {})).sum() / 2);
  });
  if (!options.is_lazy) recorder.record("settle", [] { SparseAdam::settle(Param(0, {})); });
  return recorder.program();
}

// As published, one weight at a time.
struct PlainAdam {
  Values weights, first, second;

  void step(const NamedValues& inputs, int64_t number, bool is_lazy) {
    Values gradient(weights.size());
    std::vector<bool> is_read(weights.size());
    for (int64_t i = 0; i < kIds * kWidth; ++i) {
      const int64_t at = static_cast<int64_t>(inputs.at("ids")[i / kWidth]) * kWidth + i % kWidth;
      if (at < 0) continue;
      gradient[at] += (weights[at] - inputs.at("targets")[i]) * inputs.at("scale")[0];
      is_read[at] = true;
    }
    for (size_t i = 0; i < weights.size(); ++i) {
      if (is_lazy && !is_read[i]) continue;
      first[i] = 0.9 * first[i] + 0.1 * gradient[i];
      second[i] = 0.999 * second[i] + 0.001 * gradient[i] * gradient[i];
      weights[i] -=
          0.01 * first[i] / (1 - std::pow(0.9, number)) / (std::sqrt(second[i] / (1 - std::pow(0.999, number))) + 1e-8);
    }
  }
};

TEST(TableAdam, EqualsAdamOnEveryRowOrOnThoseThatAreRead) {
  constexpr int64_t kRows = 200, kSteps = 150;
  const auto device = open_device("cpu", 2);
  // The last scale makes gradients about as small as epsilon, where the series has most to do.
  for (const auto& [is_lazy, scale] : {std::pair{false, 1.0}, {true, 1.0}, {false, 1e-7}}) {
    const Program program = table_program({.is_lazy = is_lazy}, kRows);
    Session session(compile(program, device->target()), *device);
    PlainAdam expected{Values(kRows * kWidth), Values(kRows * kWidth), Values(kRows * kWidth)};
    int pending = 0, settlings = 0;
    const auto coefficients = [&](int64_t done) {
      const std::vector<float> values = adam_coefficients(0.01, 1e-8, done, pending);
      return Values(values.begin(), values.end());
    };
    for (int64_t done = 0; done < kSteps; ++done) {
      NamedValues inputs = random_inputs(program.functions[0], done);
      // Some ids repeat in every batch, most are rare, and one is padding.
      for (int64_t i = 0; i < kIds; ++i)
        inputs["ids"][i] += i < 6 ? -1 : static_cast<double>((done * 37 + i * i) % (kRows - 4));
      inputs["scale"] = {scale};
      inputs["adam"] = coefficients(done);
      run_function(session, "step", inputs);
      expected.step(inputs, done + 1, is_lazy);
      if (is_lazy || (!must_settle(done + 1, ++pending) && done + 1 < kSteps)) continue;
      run_function(session, "settle", {{"adam", coefficients(done + 1)}});
      pending = 0;
      ++settlings;
    }
    EXPECT_LT(relative_error(read_values(session, session.plan().state.at("table")), expected.weights), 3e-6)
        << is_lazy << scale;
    EXPECT_LT(relative_error(read_values(session, session.plan().state.at("table.moment2")), expected.second), 3e-6);
    EXPECT_LT(settlings, kSteps / 8);
  }
}

TEST(TableAdam, AStepsWorkAndMemoryDoNotDependOnTheTable) {
  for (const Target& target : {open_device("cpu", 2)->target(), gpu::target_named("gfx942")}) {
    for (const bool is_lazy : {false, true}) {
      const auto cost = [&](int64_t rows) {
        const Plan plan = compile(table_program({.is_lazy = is_lazy}, rows), target, {"step"});
        int64_t moved = 0;
        for (const Launch& launch : plan.functions.at("step").launches) moved += launch.bytes_moved;
        return std::pair(moved, plan.arena_bytes - plan.state_bytes);
      };
      EXPECT_EQ(cost(1000), cost(10'000'000));
    }
  }
}

TEST(Retrieval, GivesWhatAFullSortGives) {
  constexpr int64_t kUsers = 3, kInterests = 2;
  const auto device = open_device("cpu", 2);
  for (const int64_t items : {7, 9001}) {
    const Program program = record_main([&] {
      output("ids", retrieve(input("interests", {kUsers, kInterests, kWidth}), input("items", {items, kWidth}), 6).ids);
    });
    NamedValues inputs = random_inputs(program.functions[0], 3);
    // The padding item and the last would each be the best for the first user.
    for (int64_t i = 0; i < kWidth; ++i)
      inputs["items"][i] = inputs["items"][(items - 1) * kWidth + i] = 9 * inputs["interests"][i];
    Values expected;
    for (int64_t user = 0; user < kUsers; ++user) {
      std::vector<std::pair<double, int64_t>> scores;
      for (int64_t item = 1; item < items; ++item) {
        const auto product = [&](int64_t interest) {
          const double* own = &inputs["interests"][(user * kInterests + interest) * kWidth];
          return std::inner_product(own, own + kWidth, &inputs["items"][item * kWidth], 0.0);
        };
        scores.emplace_back(-std::max(product(0), product(1)), item);
      }
      std::ranges::sort(scores);
      for (int place = 0; place < 6; ++place) expected.push_back(static_cast<double>(scores[place].second));
    }
    Session session(compile(program, device->target()), *device);
    EXPECT_EQ(run_function(session, "main", inputs)["ids"], expected);
  }
}

TEST(Layers, ATruncatedNormalHasItsBoundsAndDeviation) {
  Recorder recorder({});
  recorder.record("declare", [] { param(Scope() / "w", {40000}, rec::truncated_normal(3)); });
  recorder.record_initializer("init", StateKind::parameter);
  Interpreter interpreter(recorder.program());
  interpreter.run("init", {});
  const Values& values = interpreter.state("w");
  EXPECT_NEAR(std::ranges::max(values), 6, 0.02);
  EXPECT_NEAR(std::ranges::min(values), -6, 0.02);
  EXPECT_NEAR(std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / 40000), 3 * 0.8796,
              0.03);
}

TEST(Metrics, HaveTheirDefinitionsValues) {
  RankingMetrics metrics;
  metrics.add(0.25F, true);
  EXPECT_FALSE(metrics.roc.area() || metrics.running.value());
  metrics.add(0.25F, false);
  metrics.add(0.125F, false);
  metrics.add(0.75F, true);
  EXPECT_EQ(metrics.roc.area(), 0.875);
  EXPECT_EQ(metrics.running.value(), 0.875);
  EXPECT_DOUBLE_EQ(metrics.log_loss(), -std::log(0.25 * 0.75 * 0.875 * 0.75) / 4);
  EXPECT_EQ(metrics.calibration(), 1.375 / 2);
  EXPECT_EQ(metrics.calibration_error(), (0.5 + 0.125 + 0.25) / 4);
  EXPECT_EQ(metrics.accuracy(), 0.75);

  RetrievalMetrics users;
  users.add(std::array{5, 6, 7}, {6, 9, 6});
  users.add(std::array{5, 6, 7}, {1});
  const double second = 1 / std::log2(3);
  EXPECT_THAT((std::array{users.mean(users.recall), users.mean(users.hits), users.mean(users.ndcg),
                          users.mean(users.ndcg_of_hits)}),
              testing::Pointwise(testing::DoubleEq(), {0.25, 0.5, second / (1 + second) / 2, second / 2}));
}

TEST(Metrics, AucStaysCloseWhenPredictionsOutnumberItsMemory) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::pair<float, bool>> rows(3 * Roc::kMostScores);
  Roc roc;
  for (size_t i = 0; i < rows.size(); ++i) {
    // So small and so close that buckets of equal width would hold them all in one.
    rows[i] = {1e-5F + 1e-11F * static_cast<float>(i), random() % rows.size() < i};
  }
  double pairs = 0, negatives = 0;
  for (const auto& [probability, label] : rows) label ? pairs += negatives : ++negatives;
  std::ranges::shuffle(rows, random);
  for (const auto& [probability, label] : rows) roc.add(probability, label);
  EXPECT_NEAR(roc.area().value(), pairs / negatives / (static_cast<double>(rows.size()) - negatives), 1e-7);
}

TEST(Metrics, ALossCurveKeepsItsMeansAsItCoarsens) {
  LossCurve curve;
  for (int step = 0; step < 1001; ++step) curve.add(step);
  EXPECT_EQ(curve.points().size(), 251);
  EXPECT_EQ(curve.points()[1], std::pair(8.0, 5.5));
  EXPECT_EQ(curve.points().back(), std::pair(1001.0, 1000.0));
}

}  // namespace
}  // namespace scoria::rows
