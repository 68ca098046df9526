#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/host.h"
#include "engine/device/device.h"

namespace scoria::inline runtime {

struct LaunchTiming {
  const Launch* launch;
  double start;  // Seconds since the session was made.
  double seconds;
};

// Refuses if fewer than `needed` bytes are available. Of those, `of_state` are state.
void require_memory(int64_t needed, int64_t of_state, uint64_t available);

// A plan on a device, with its state.
class Session {
 public:
  // Refuses, before allocating, a plan that does not fit the device. All state starts as zeros.
  Session(Plan plan, Device& device);

  const Plan& plan() const { return plan_; }
  const LoadFacts& facts() const { return loaded_->facts(); }

  // Slots come from the plan. Data has the slot's type; `start` and `bytes` may select a part of it.
  void write(const Slot& slot, const void* data, int64_t bytes, int64_t start = 0);
  void read(const Slot& slot, void* data, int64_t bytes, int64_t start = 0);
  // Takes the value that the slot has after the work so far, without waiting for it. `data` is filled by wait().
  void read_later(const Slot& slot, void* data, int64_t bytes, int64_t start = 0);
  void wait() { device_->synchronize(); }

  template <class T>
  void set_input(const std::string& function, const std::string& name, std::span<const T> values) {
    write(plan_.functions.at(function).inputs.at(name), values.data(), static_cast<int64_t>(values.size_bytes()));
  }
  template <class T>
  void set_scalar(const std::string& function, const std::string& name, T value) {
    set_input(function, name, std::span<const T>(&value, 1));
  }
  // For f32 outputs.
  void get_output(const std::string& function, const std::string& name, std::span<float> values) {
    read(plan_.functions.at(function).outputs.at(name), values.data(), static_cast<int64_t>(values.size_bytes()));
  }

  // Queues the function. With `timings`, it waits for each launch and appends an entry.
  void run(const std::string& function, std::vector<LaunchTiming>* timings = nullptr);

 private:
  Plan plan_;
  Device* device_;

  std::map<std::string, std::vector<std::function<void()>>> launches_;
  std::map<std::string, std::function<void()>> functions_;
  std::unique_ptr<LoadedPlan> loaded_;  // Goes first, and waits for the work that the others queued.
  Stopwatch clock_;
};

}  // namespace scoria::inline runtime
