#pragma once

// Takes a round from its commit to its verdict.

#include "tools/research/laboratory.h"

namespace scoria::research {

// Rounds may run side by side, each on a thread.
class Referee {
 public:
  Referee(const Laboratory& laboratory, Rule rule)
      : laboratory_(laboratory), workspace_(laboratory.workspace()), rule_(rule) {}

  // Measures what the baseline and the best lack on this device. It comes before the rounds.
  void prepare() const;
  // Records the verdict, and gives the round. After any error but the idea's own, the round is interrupted.
  Round play(Round round) const;
  // Scores the baseline and the best on the hidden half of the validation documents.
  void score_hidden() const;

 private:
  class Match;

  void measure_baseline() const;
  std::vector<Run> runs_of(const Round& round) const;
  // Brings a kept round up to `count` runs on this device.
  void top_up(const Round& round, size_t count, double& busy_seconds) const;
  void finish(Round& round, double busy_seconds, const std::optional<std::string>& sample) const;

  const Laboratory& laboratory_;
  Workspace& workspace_;
  Rule rule_;
};

}  // namespace scoria::research
