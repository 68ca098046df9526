#include "tools/research/rule.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace scoria::research {
namespace {

// In deviations of one run. A smaller difference counts as none.
constexpr double kLeastDifference = 0.75;
constexpr double kClearZ = 2, kLikelyZ = 1.65;
// One unstable recipe must not blind the rest of the campaign: a group counts as at most this many deviations wide.
constexpr double kWidestGroup = 3;
// The last digit of results.tsv, for a recipe that no seed moves.
constexpr double kLeastNoise = 1e-6;

}  // namespace

void NoisePool::add(std::span<const double> scores) {
  if (scores.size() < 2) return;
  const double mean = mean_of(scores);
  const int64_t degrees = std::ssize(scores) - 1;
  double squares = 0;
  for (const double score : scores) squares += (score - mean) * (score - mean);
  if (deviation() > kLeastNoise)
    squares = std::min(squares, static_cast<double>(degrees) * std::pow(kWidestGroup * deviation(), 2));
  squares_ += squares;
  degrees_ += degrees;
}

double NoisePool::deviation() const {
  return degrees_ == 0 ? 0 : std::max(std::sqrt(squares_ / static_cast<double>(degrees_)), kLeastNoise);
}

Contest::Contest(Rule rule, std::vector<double> incumbent, NoisePool pool, bool has_less_code)
    : rule_(rule), incumbent_(std::move(incumbent)), pool_(pool), has_less_code_(has_less_code) {}

double Contest::noise() const {
  NoisePool pool = pool_;
  pool.add(scores_);
  return pool.deviation();
}

double Contest::gain() const { return (reference() - mean_of(scores_)) / std::max(noise(), kLeastNoise); }

double Contest::z() const {
  return gain() / std::sqrt(1 / static_cast<double>(scores_.size()) + 1 / static_cast<double>(incumbent_.size()));
}

Decision Contest::defeat() const { return z() < -kClearZ ? Decision::loss : Decision::no_gain; }

Decision Contest::decide_on_gain(const Measure& measure) {
  for (int run = 1; run <= 2; ++run) {
    scores_.push_back(measure());
    if (gain() < kLeastDifference) return defeat();
  }
  if (z() > kClearZ) return Decision::gain;
  scores_.push_back(measure());
  return z() > kLikelyZ && gain() >= 1 ? Decision::gain : defeat();
}

Decision Contest::decide(const Measure& measure) {
  if (rule_ == Rule::single) {
    scores_.push_back(measure());
    if (scores_[0] < reference()) return Decision::gain;
    return has_less_code_ && scores_[0] == reference() ? Decision::simpler : defeat();
  }
  Decision decision = decide_on_gain(measure);
  if (!has_less_code_ || decision == Decision::gain) return decision;
  // To show that two recipes are equal takes every seed.
  for (; decision != Decision::loss && scores_.size() < kSeeds; decision = defeat()) scores_.push_back(measure());
  return gain() > -kLeastDifference ? Decision::simpler : decision;
}

Decision Contest::confirm(Decision win, const Measure& measure) {
  if (rule_ == Rule::single) return win;
  while (scores_.size() < kSeeds) scores_.push_back(measure());
  if (win == Decision::gain && gain() >= kLeastDifference) return win;
  return has_less_code_ && gain() > -kLeastDifference ? Decision::simpler : defeat();
}

}  // namespace scoria::research
