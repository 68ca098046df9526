#include "tools/research/rule.h"

#include <iostream>
#include <random>

#include "support/support.h"
#include "tools/research/curve.h"

namespace scoria::research {
namespace {

using testing::DoubleNear;

// Shares of each kind of candidate that were kept.
struct Rates {
  double gains, without_effect, losses, runs_each;
};

// The rule sees only scores. Each campaign has a deviation of its own, from 0.0001 to 0.1.
Rates simulate(Rule rule, bool has_less_code = false) {
  constexpr int kCampaigns = 500, kRounds = 100;
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the figures must repeat.
  std::uniform_real_distribution<double> uniform;
  std::normal_distribution<double> normal;
  std::array<double, 3> offered{}, kept{};
  double runs = 0;
  for (int campaign = 0; campaign < kCampaigns; ++campaign) {
    const double sigma = std::pow(10, -1 - 3 * uniform(random));
    double truth = 10;
    std::vector<double> incumbent(rule == Rule::single ? 1 : kSeeds);
    for (double& score : incumbent) score = truth + sigma * normal(random);
    NoisePool pool;
    pool.add(incumbent);
    for (int round = 0; round < kRounds; ++round) {
      const double draw = uniform(random);
      const int kind = draw < 0.1 ? 0 : draw < 0.5 ? 1 : 2;
      const double candidate = truth + sigma * (kind == 0 ? -3 : kind == 1 ? 0 : 2 + 8 * uniform(random));
      const auto measure = [&] { return ++runs, candidate + sigma * normal(random); };
      Contest contest(rule, incumbent, pool, has_less_code);
      Decision decision = contest.decide(measure);
      if (is_win(decision)) decision = contest.confirm(decision, measure);
      pool.add(contest.scores());
      ++offered[kind];
      if (!is_win(decision)) continue;
      ++kept[kind];
      std::tie(truth, incumbent) = std::pair(candidate, contest.scores());
    }
  }
  const Rates rates{kept[0] / offered[0], kept[1] / offered[1], kept[2] / offered[2], runs / (kCampaigns * kRounds)};
  std::cout << fmt::format(
      "kept: {:.2f}% of gains, {:.2f}% without effect, {:.2f}% of losses; {:.3f} runs a candidate\n", 100 * rates.gains,
      100 * rates.without_effect, 100 * rates.losses, rates.runs_each);
  return rates;
}

TEST(Simulation, TheNoiseRuleKeepsGainsAndLittleElse) {
  const Rates rates = simulate(Rule::noise);
  EXPECT_LE(rates.without_effect, 0.05);
  EXPECT_GE(rates.gains, 0.90);
  EXPECT_LE(rates.runs_each, 1.6);
  EXPECT_LE(rates.losses, 0.001);
}

TEST(Simulation, OneRunKeepsAQuarterOfTheCandidatesWithoutEffect) {
  const Rates rates = simulate(Rule::single);
  EXPECT_THAT(rates.without_effect, DoubleNear(0.23, 0.02));
  EXPECT_EQ(rates.runs_each, 1);
}

TEST(Simulation, LessCodeExcusesNoLoss) {
  const Rates rates = simulate(Rule::noise, /*has_less_code=*/true);
  EXPECT_GE(rates.without_effect, 0.7);
  EXPECT_LE(rates.losses, 0.005);
}

// Against an incumbent of mean 0, in a campaign whose deviation is well known to be 1.
std::pair<Decision, size_t> verdict(const std::vector<double>& scores, bool has_less_code = false,
                                    Rule rule = Rule::noise) {
  NoisePool pool;
  for (int group = 0; group < 1000; ++group) pool.add(std::array{-1.0, 0.0, 1.0});
  Contest contest(rule, {0.5, -0.5, 1, -1}, pool, has_less_code);
  size_t used = 0;
  const auto measure = [&] { return scores.at(used++); };
  const Decision decision = contest.decide(measure);
  return {is_win(decision) ? contest.confirm(decision, measure) : decision, used};
}

TEST(Rule, SpendsRunsOnlyOnPossibleGains) {
  using enum Decision;
  using Expected = std::pair<Decision, size_t>;
  EXPECT_EQ(verdict({3}), Expected(loss, 1));
  EXPECT_EQ(verdict({-0.7}), Expected(no_gain, 1));
  EXPECT_EQ(verdict({-1.4, 0}), Expected(no_gain, 2));
  EXPECT_EQ(verdict({-1, -1, -1}), Expected(no_gain, 3));
  EXPECT_EQ(verdict({-1.4, -1.4, -1.4, -1.4}), Expected(gain, 4));
  EXPECT_EQ(verdict({-2, -2, -1, 0}), Expected(gain, 4));
  EXPECT_EQ(verdict({-2, -2, 1, 1}), Expected(no_gain, 4));
  EXPECT_EQ(verdict({0.5, 0, 0.5, 0}, true), Expected(simpler, 4));
  EXPECT_EQ(verdict({1, 1, 1, 1}, true), Expected(no_gain, 4));
  EXPECT_EQ(verdict({3}, true), Expected(loss, 1));
  EXPECT_EQ(verdict({-0.001}, false, Rule::single), Expected(gain, 1));
  EXPECT_EQ(verdict({0}, false, Rule::single), Expected(no_gain, 1));
}

TEST(Rule, PoolsTheNoiseAndResistsOneUnstableRecipe) {
  NoisePool pool;
  pool.add(std::array{5.0});
  EXPECT_EQ(pool.deviation(), 0);
  pool.add(std::array{1.0, 2.0, 3.0});
  pool.add(std::array{10.0, 12.0});
  EXPECT_DOUBLE_EQ(pool.deviation(), std::sqrt(4.0 / 3));
  pool.add(std::array{0.0, 1000.0});
  EXPECT_DOUBLE_EQ(pool.deviation(), 2);
}

// A loss that falls as a power of the work done, by a model that is `speed` times as quick.
Curve training(double speed, double until, double warm_up = 0) {
  Curve steps;
  for (int step = 0; step < 500 * until; ++step) {
    const double progress = step / 500.0;
    const double work = progress < warm_up ? progress * progress / (2 * warm_up) : progress - warm_up / 2;
    steps.push_back({progress, 3 + 6 * std::pow(1 + 100 * speed * work, -0.4)});
  }
  return steps;
}

TEST(EarlyStop, EndsOnlyARunThatIsFarBehind) {
  const std::vector<Curve> incumbent{thinned(training(1, 1)), thinned(training(0.9, 1))};
  EXPECT_LE(incumbent[0].size(), 50U);
  EXPECT_TRUE(is_hopeless(training(0.1, 0.35), incumbent));
  EXPECT_FALSE(is_hopeless(training(0, 0.3), incumbent));
  EXPECT_FALSE(is_hopeless(training(0, 0.5), {}));
  for (const double until : {0.35, 0.5, 0.85}) {
    EXPECT_FALSE(is_hopeless(training(0.4, until), incumbent));
    EXPECT_FALSE(is_hopeless(training(1, until, /*warm_up=*/0.3), incumbent));
  }
}

TEST(StepReader, PassesOverAnEpochThatNoIntegerHolds) {
  const TemporaryDirectory folder;
  std::string lines;
  for (const char* epoch : {"2", "18446744073709551615", "1e30"})
    lines += fmt::format(R"({{"event": "step", "loss": 1, "progress": 0, "seconds": 1, "epoch": {}}})", epoch) + "\n";
  write_file(folder / "events.jsonl", lines, false);
  StepReader reader(folder / "events.jsonl");
  EXPECT_TRUE(reader.read());
  EXPECT_EQ(reader.steps().size(), 1);
  EXPECT_EQ(reader.epoch(), 2);
}

}  // namespace
}  // namespace scoria::research
