#pragma once

// The equal devices that a campaign's runs may lease.

#include <functional>

#include "fleet/scheduler.h"
#include "tools/research/workspace.h"

namespace scoria::research {

// A value of --device as the protocol holds it: auto becomes cpu, hip or cuda.
std::string resolved_device(const std::string& name);

class Devices {
 public:
  // `slots` is the most GPUs to use at once, by default all, or the sets of cores, by default one.
  Devices(const Workspace& workspace, std::optional<int64_t> slots);

  // Scores are compared only if this was the same.
  const std::string& description() const { return description_; }
  uint64_t memory_bytes() const;
  int lanes() const { return lanes_; }
  bool are_gpus() const { return slots_.are_gpus(); }

  struct Task {
    std::vector<std::string> arguments;  // For scoria, less the device's.
    double deadline = 0;
    Path log;                          // Empty captures the output.
    std::function<bool()> should_end;  // Asked now and then. If true, the command gets SIGTERM.
  };
  struct Ending : scoria::Ending {
    double waited_seconds = 0;
  };
  // Waits for a lease, and after a failure has the GPU examined. Any thread may call it.
  Ending run(const Task& task) const;

 private:
  void choose_gpus();

  const Workspace& workspace_;
  Protocol protocol_;
  Slots slots_;
  SlotNumbers usable_;
  std::string description_;
  std::vector<std::string> flags_;
  int lanes_ = 1;
};

// Calls work(0) to work(count - 1), each on a thread of its own, and then throws the first error.
void in_parallel(int count, const std::function<void(int)>& work);

}  // namespace scoria::research
