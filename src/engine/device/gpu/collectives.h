#pragma once

#include "engine/device/gpu/communicators.h"

namespace scoria::gpu {

// Those of one loaded plan. Each runs on the collectives' stream, between two events of the GPU's own.
class Collectives {
 public:
  // All ranks make theirs at the same point.
  Collectives(const Plan& plan, Communicators& communicators);

  // For the plan's own launches.
  std::function<void()> prepare_start(const Launch& launch, const char* input, const char* ends, char* result);
  std::function<void()> prepare_wait(const Launch& launch);
  int64_t started() const { return started_; }

 private:
  // Of an all-to-all.
  struct Ends {
    std::vector<int32_t>* copy = nullptr;
    bool fetches = false;
  };

  void share_ends(const FunctionPlan& function);

  Communicators& communicators_;
  std::map<const Launch*, const Communicators::Events*> events_;
  std::map<const Launch*, Ends> ends_;
  std::deque<std::vector<int32_t>> host_ends_;
  int64_t started_ = 0;
};

}  // namespace scoria::gpu
