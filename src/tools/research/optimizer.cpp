#include "tools/research/optimizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>
#include <set>
#include <span>

#include "tools/research/gaussian_process.h"

namespace scoria::research {
namespace {

constexpr int kCandidates = 3000;
constexpr size_t kMostTrials = 200;
// The trust region's half width, as a share of each range. It narrows as trials fail, and then opens again.
constexpr std::array kRadii{0.35, 0.25, 0.15, 0.5};
// In many dimensions the greatest uncertainty lies where everything changes at once, and little is learnt there.
constexpr int kMostChanges = 4;

bool is_logarithmic(const HyperInfo& hyper) { return hyper.low > 0 && hyper.high >= 3 * hyper.low; }

double to_unit(const HyperInfo& hyper, double value) {
  if (hyper.type == "bool") return value;
  // A default may lie outside its range.
  const double share = is_logarithmic(hyper)
                           ? std::log(std::max(value, 1e-300) / hyper.low) / std::log(hyper.high / hyper.low)
                           : (value - hyper.low) / (hyper.high - hyper.low);
  return std::clamp(share, -0.5, 1.5);
}

// Above 16 a size is a power of two or halfway to the next, as kernels and batches like them.
double round_size(const HyperInfo& hyper, double value) {
  if (value > 16 && hyper.high >= 2 * hyper.low) {
    const auto step = static_cast<double>(std::bit_floor(static_cast<uint64_t>(value)) >> 1);
    value = std::round(value / step) * step;
  }
  return std::clamp(std::round(value), std::ceil(hyper.low), std::floor(hyper.high));
}

double from_unit(const HyperInfo& hyper, double share) {
  share = std::clamp(share, 0.0, 1.0);
  const double value = is_logarithmic(hyper) ? hyper.low * std::pow(hyper.high / hyper.low, share)
                                             : hyper.low + share * (hyper.high - hyper.low);
  if (hyper.type == "int") return round_size(hyper, value);
  // Two digits of the value, or of the range.
  const double size = is_logarithmic(hyper) ? value : hyper.high - hyper.low;
  const double step = std::pow(10, std::floor(std::log10(size)) - 1);
  return std::clamp(std::stod(fmt::format("{:.12g}", std::round(value / step) * step)), hyper.low, hyper.high);
}

class Search {
 public:
  Search(const SearchState& state, uint64_t seed) : state_(state), random_(seed), model_(observations()) {
    for (const Trial& trial : state.others) tried_.insert(trial.setting);
    tried_.insert(state.best.setting);
    level_ = model_.at(point_of(state.best.setting)).mean;
    // As if each had come out no better than the best, so that trials side by side differ.
    for (const Setting& setting : state.pending) {
      tried_.insert(setting);
      model_.add({point_of(setting), std::max(model_.at(point_of(setting)).mean, level_), 0});
    }
  }

  std::optional<Setting> run() {
    const int64_t patience = std::max<int64_t>(std::ssize(state_.hypers) / 2, 4);
    for (const double radius : {kRadii[state_.failures / patience % kRadii.size()], 1.0}) {
      std::optional<Setting> chosen;
      double most = -1;
      for (int number = 0; number < kCandidates; ++number) {
        const Setting setting = near_best(radius);
        if (tried_.contains(setting)) continue;
        const double improvement = model_.at(point_of(setting)).improvement_on(level_);
        if (improvement > most) std::tie(most, chosen) = std::pair(improvement, setting);
      }
      if (chosen) return chosen;
    }
    return std::nullopt;
  }

 private:
  GaussianProcess::Point point_of(const Setting& setting) const {
    GaussianProcess::Point point(setting.size());
    for (size_t i = 0; i < point.size(); ++i) point[i] = to_unit(state_.hypers[i], setting[i]);
    return point;
  }

  // Scores are taken from the best's and compressed, so that one disaster does not hide the small differences.
  std::vector<GaussianProcess::Observation> observations() const {
    const std::span<const Trial> trials = std::span(state_.others).last(std::min(state_.others.size(), kMostTrials));
    std::vector<double> gaps{state_.noise};
    for (const Trial& trial : trials) {
      if (trial.score) gaps.push_back(std::abs(*trial.score - *state_.best.score));
    }
    std::ranges::sort(gaps);
    const double unit = std::max({gaps[gaps.size() / 2], 2 * state_.noise, 1e-9});
    const auto observe = [&](const Trial& trial) -> GaussianProcess::Observation {
      const double gap = trial.score ? *trial.score - *state_.best.score : std::max(gaps.back(), 3 * unit);
      return {point_of(trial.setting), std::asinh(gap / unit),
              std::pow(state_.noise / unit, 2) / static_cast<double>(std::max<int64_t>(trial.runs, 1))};
    };
    std::vector<GaussianProcess::Observation> seen{observe(state_.best)};
    std::ranges::transform(trials, std::back_inserter(seen), observe);
    return seen;
  }

  Setting near_best(double radius) {
    Setting setting = state_.best.setting;
    for (uint64_t changes = 1 + random_() % kMostChanges; changes > 0; --changes) {
      const size_t i = random_() % setting.size();
      const HyperInfo& hyper = state_.hypers[i];
      const double from = state_.best.setting[i], move = radius * (static_cast<double>(random_() >> 11) * 0x1p-52 - 1);
      setting[i] = hyper.type == "bool" ? 1 - from : from_unit(hyper, to_unit(hyper, from) + move);
    }
    return setting;
  }

  const SearchState& state_;
  std::mt19937_64 random_;
  GaussianProcess model_;
  std::set<Setting> tried_;
  double level_ = 0;
};

}  // namespace

bool is_searchable(const HyperInfo& hyper) {
  if (hyper.type == "bool" || hyper.type == "text") return hyper.type == "bool";
  if (!std::isfinite(hyper.high - hyper.low) || !std::isfinite(number_of(hyper))) return false;
  return hyper.type == "int" ? std::ceil(hyper.low) < std::floor(hyper.high) : hyper.low < hyper.high;
}

double number_of(const HyperInfo& hyper) {
  return hyper.type == "bool" ? static_cast<double>(hyper.value == "true") : std::strtod(hyper.value.c_str(), nullptr);
}

std::optional<Setting> next_setting(const SearchState& state, uint64_t seed) { return Search(state, seed).run(); }

}  // namespace scoria::research
