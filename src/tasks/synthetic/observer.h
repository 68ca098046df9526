#pragma once

#include "tasks/synthetic/commands.h"

namespace scoria::synthetic {

// Counts a measurement's steps, and gives the rates of those after the warm-up. All ranks keep the same count.
class Observer {
 public:
  Observer(const Duration& duration, const std::string& units) : duration_(duration), units_(units + "/s") {}

  bool is_done() const { return observations_ >= duration_.observations || (observations_ > 0 && is_late()); }

  // For the step's event. `seconds` is the same on all ranks.
  Json add_step(double items, double seconds) {
    // A short limit cuts the warm-up too, but never its first step, which loads kernels and touches the memory.
    const bool is_warm = steps_ >= duration_.warmup || (steps_ > 0 && is_late());
    ++steps_;
    seconds_ += seconds;
    if (!is_warm) return Json::object();
    return {{"rate", items / seconds}, {"units", units_}, {"observed", {++observations_, duration_.observations}}};
  }

 private:
  bool is_late() const { return duration_.seconds && seconds_ >= *duration_.seconds; }

  Duration duration_;
  std::string units_;
  int64_t steps_ = 0, observations_ = 0;
  double seconds_ = 0;
};

}  // namespace scoria::synthetic
