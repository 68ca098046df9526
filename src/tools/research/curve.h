#pragma once

// Training losses against the share of the budget that was spent.

#include <array>
#include <vector>

#include "base/line_follower.h"

namespace scoria::research {

// Each point is {progress, loss}, in order.
using Curve = std::vector<std::array<double, 2>>;

// Follows a run's events.jsonl as it grows.
class StepReader {
 public:
  explicit StepReader(Path events) : events_(std::move(events)) {}
  // Gives whether there were new steps.
  bool read();

  const Curve& steps() const { return steps_; }
  int64_t epoch() const { return epoch_; }
  double seconds() const { return seconds_; }

 private:
  LineFollower events_;
  int64_t epoch_ = 1;
  double seconds_ = 0;
  Curve steps_;
};

// At most 50 points, each the mean of its steps.
Curve thinned(const Curve& steps);

// Whether a run is still behind where each of the incumbent's was after a third of the time. Schedules cross late, so a
// narrower lead says nothing.
bool is_hopeless(const Curve& steps, const std::vector<Curve>& incumbent);

}  // namespace scoria::research
