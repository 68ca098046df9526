#include "tools/research/optimizer.h"

#include <iostream>
#include <random>
#include <set>

#include "support/emulation.h"
#include "support/support.h"
#include "tools/research/gaussian_process.h"
#include "tools/research/rule.h"

namespace scoria::research {
namespace {

TEST(GaussianProcess, FindsTheAxisThatMatters) {
  std::vector<GaussianProcess::Observation> seen;
  for (int i = 0; i < 30; ++i) {
    const double x = i / 29.0;
    seen.push_back({{x, std::fmod(i * 0.618, 1), std::fmod(i * 0.414, 1)}, std::sin(6 * x), 1e-4});
  }
  const GaussianProcess model(seen);
  for (const double x : {0.1, 0.45, 0.8}) EXPECT_NEAR(model.at({x, 0.5, 0.9}).mean, std::sin(6 * x), 0.06);
  EXPECT_GT(model.at({2, 0.5, 0.5}).deviation, 5 * model.at({0.5, 0.5, 0.5}).deviation);
  // The mean of a standard normal's positive part.
  EXPECT_NEAR((GaussianProcess::Belief{0, 1}).improvement_on(0), 0.39894, 1e-5);
}

// Fifteen learning rates, of which four matter. The start is 1 above the optimum, and far too high a rate crashes.
class Landscape {
 public:
  static constexpr double kNoise = 0.02;
  explicit Landscape(uint64_t seed) : random_(seed) {}

  static double regret(const Setting& setting) {
    constexpr std::array kBest{0.05, 8.0, 0.2, 4.0}, kWeights{0.04, 0.07, 0.07, 0.08};
    double sum = 0;
    for (size_t i = 0; i < setting.size(); ++i)
      sum += i < 4 ? kWeights[i] * std::pow(std::log(setting[i] / kBest[i]), 2)
                   : 0.003 * std::pow(std::log(setting[i]), 2);
    return sum;
  }

  // The regret of the best after a campaign under the noise rule.
  double search(const std::function<Setting(const SearchState&, std::mt19937_64&)>& propose) {
    SearchState state{.best = {Setting(15, 1), regret(Setting(15, 1)), kSeeds}, .noise = kNoise};
    state.hypers.assign(15, {"rate", "float", "1", 0.02, 20});
    NoisePool pool;
    pool.add(std::array{-kNoise, 0.0, kNoise});
    for (int round = 0; round < 50; ++round, ++state.failures) {
      Trial trial{propose(state, random_)};
      const auto measure = [&] { return regret(trial.setting) + kNoise * normal_(random_); };
      if (trial.setting[1] < 15) {
        Contest contest(Rule::noise, std::vector(kSeeds, *state.best.score), pool, false);
        const bool has_won = is_win(contest.decide(measure)) && is_win(contest.confirm(Decision::gain, measure));
        std::tie(trial.score, trial.runs) = std::pair(mean_of(contest.scores()), std::ssize(contest.scores()));
        if (has_won) std::swap(trial, state.best);
        if (has_won) state.failures = -1;
      }
      state.others.push_back(trial);
    }
    return regret(state.best.setting);
  }

 private:
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
};

TEST(Optimizer, BeatsRandomStepsFromTheBest) {
  if (kIsSanitized) GTEST_SKIP() << "it takes minutes with sanitizers, and the next test runs the same code";
  constexpr int kCampaigns = 6;
  double ours = 0, of_steps = 0;
  for (int seed = 0; seed < kCampaigns; ++seed) {
    ours += Landscape(seed).search([](const auto& state, auto& random) { return *next_setting(state, random()); });
    of_steps += Landscape(seed).search([](const auto& state, auto& random) {
      Setting setting = state.best.setting;
      for (int change = 0; change < 2; ++change)
        setting[random() % setting.size()] *= std::exp(std::uniform_real_distribution(-2.0, 2.0)(random));
      return setting;
    });
  }
  std::cout << fmt::format("regret: {:.3f} at the start, {:.3f} after the search, {:.3f} after random steps\n",
                           Landscape::regret(Setting(15, 1)), ours / kCampaigns, of_steps / kCampaigns);
  EXPECT_LT(ours / kCampaigns, 0.2);
  EXPECT_LT(ours, 0.8 * of_steps);
}

TEST(Optimizer, TriesEachSettingOfASmallSpaceOnceAndThenEnds) {
  SearchState state{
      .hypers = {{"layers", "int", "2", 1, 3}, {"width", "int", "64", 32, 128}, {"bias", "bool", "false"}},
      .best = {{2, 64, 0}, 1.0}};
  std::set<double> widths;
  while (const std::optional<Setting> setting = next_setting(state, state.others.size())) {
    widths.insert((*setting)[1]);
    // Every other one is still running.
    (state.others.size() + state.pending.size()) % 2 == 0 ? state.others.push_back({*setting, 2.0})
                                                          : state.pending.push_back(*setting);
    ASSERT_LE(state.others.size(), 30U);
  }
  EXPECT_EQ(state.others.size() + state.pending.size(), 3U * 5 * 2 - 1);
  EXPECT_THAT(widths, testing::ElementsAre(32, 48, 64, 96, 128));
}

}  // namespace
}  // namespace scoria::research
