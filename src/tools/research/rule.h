#pragma once

// Decides between a candidate and the incumbent from noisy scores, of which lower is better. It knows nothing of
// recipes or files. docs/research.md gives the rule and its error rates.

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "base/statistics.h"

namespace scoria::research {

// The runs that the baseline and each winner get.
constexpr int kSeeds = 4;

// One run's standard deviation, from the spread within each group of runs of one recipe.
class NoisePool {
 public:
  void add(std::span<const double> scores);
  // 0 until a group has two runs.
  double deviation() const;

 private:
  double squares_ = 0;
  int64_t degrees_ = 0;
};

enum class Rule : uint8_t { noise, single };
inline Rule rule_named(std::string_view name) { return name == "single" ? Rule::single : Rule::noise; }

enum class Decision : uint8_t { gain, simpler, no_gain, loss };
constexpr bool is_win(Decision decision) { return decision == Decision::gain || decision == Decision::simpler; }

class Contest {
 public:
  // Trains the candidate on a new seed.
  using Measure = std::function<double()>;

  // `pool` holds the campaign so far, the incumbent included.
  Contest(Rule rule, std::vector<double> incumbent, NoisePool pool, bool has_less_code);

  // Measures as few times as it can.
  Decision decide(const Measure& measure);
  // Tops a winner up to kSeeds runs, which it must survive.
  Decision confirm(Decision win, const Measure& measure);

  const std::vector<double>& scores() const { return scores_; }
  double noise() const;

 private:
  double reference() const { return mean_of(incumbent_); }
  // In deviations of one run, and in standard errors of the difference.
  double gain() const;
  double z() const;
  Decision defeat() const;
  Decision decide_on_gain(const Measure& measure);

  Rule rule_;
  std::vector<double> incumbent_, scores_;
  NoisePool pool_;
  bool has_less_code_;
};

}  // namespace scoria::research
