#pragma once

#include "base/json.h"
#include "tools/bench/workload/commands.h"

namespace scoria::bench {

// A line of standard output, from the first rank.
void tell(const Json& event);

// Counts a measurement's steps, and tells the rates of those after the warm-up. All ranks keep the same count.
class Observer {
 public:
  Observer(const Duration& duration, std::string units) : duration_(duration), units_(std::move(units) + "/s") {}

  int64_t steps() const { return steps_; }
  double fraction_done() const;
  // `seconds` is the same on all ranks.
  void add_step(double items, double seconds);

 private:
  bool is_late() const { return duration_.seconds && seconds_ >= *duration_.seconds; }

  Duration duration_;
  std::string units_;
  int64_t steps_ = 0, observations_ = 0;
  double seconds_ = 0;
};

}  // namespace scoria::bench
