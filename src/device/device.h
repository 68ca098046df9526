#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/plan.h"

namespace scoria {

// Device memory, zeros at first.
class Arena {
 public:
  virtual ~Arena() = default;
  virtual void write(int64_t offset, const void* data, int64_t bytes) = 0;
  virtual void read(int64_t offset, void* data, int64_t bytes) = 0;
};

// A plan's kernels, loaded and tied to an arena.
class LoadedPlan : public Arena {
 public:
  // Makes a launch ready, so that starting it allocates nothing.
  virtual std::function<void()> prepare(const Launch& launch) = 0;
  // How many kernels were missing from the cache.
  virtual int kernels_compiled() const = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual std::string kind() const = 0;         // "cpu".
  virtual std::string description() const = 0;  // The processor, its instruction set and the threads in use.
  virtual Target target() const = 0;
  virtual DType fastest_precision() const = 0;
  virtual uint64_t available_bytes() const = 0;
  // Measured on each call, which takes about a tenth of a second.
  virtual double peak_flops(DType precision) = 0;

  // The result must not outlive the device.
  virtual std::unique_ptr<LoadedPlan> load(const Plan& plan) = 0;
  virtual void synchronize() = 0;
};

// `name` is a value of --device. `threads` is 0 for all that the process may use.
std::unique_ptr<Device> open_device(const std::string& name, int threads);

}  // namespace scoria
