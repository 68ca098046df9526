#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/host.h"
#include "device/device.h"

namespace scoria {

struct LaunchTiming {
  const Launch* launch;
  double start;  // Seconds since the session was made.
  double seconds;
};

// Refuses if the device has fewer than `needed` bytes free, of which `of_state` are state.
void require_memory(int64_t needed, int64_t of_state, const Device& device);

// A plan on a device, with its state.
class Session {
 public:
  // Refuses, before allocating, a plan that does not fit the device. All state starts as zeros.
  Session(Plan plan, Device& device);

  const Plan& plan() const { return plan_; }
  int kernels_compiled() const { return loaded_->kernels_compiled(); }

  // Slots come from the plan. Data has the slot's type; `start` and `bytes` may select a part of it.
  void write(const Slot& slot, const void* data, int64_t bytes, int64_t start = 0);
  void read(const Slot& slot, void* data, int64_t bytes, int64_t start = 0);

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

  // Returns when the function has finished. With `timings`, it appends one entry a launch.
  void run(const std::string& function, std::vector<LaunchTiming>* timings = nullptr);

 private:
  Plan plan_;
  Device* device_;
  std::unique_ptr<LoadedPlan> loaded_;
  std::map<std::string, std::vector<std::function<void()>>> launches_;
  Stopwatch clock_;
};

}  // namespace scoria
