#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/compiler/plan.h"

namespace scoria::gpu {
struct GpuInfo;
struct Survey;
}  // namespace scoria::gpu

namespace scoria::inline device {

struct LoadFacts {
  int kernels_compiled = 0;  // That were missing from the cache.
  // On a GPU:
  std::set<std::string> methods;   // "operation: how it runs".
  std::set<std::string> problems;  // Dropped methods and fallbacks.
  bool is_tuning_unfinished = false;
  int most_methods = 1;  // That one operation has; known only if they are forced.
};

// A plan's kernels, loaded and tied to an arena whose state starts as zeros. The plan must outlive it.
// Writes, reads and launches are queued in order, and are sure to be done only after Device::synchronize.
class LoadedPlan {
 public:
  virtual ~LoadedPlan() = default;
  // `data` is free again on return.
  virtual void write(int64_t offset, const void* data, int64_t bytes) = 0;
  virtual void read(int64_t offset, void* data, int64_t bytes) = 0;
  // Makes one of the plan's launches ready, so that starting it allocates nothing.
  virtual std::function<void()> prepare(const Launch& launch) = 0;
  // The same prepared launches, in the form that is quickest to start many times.
  virtual std::function<void()> repeatable(std::function<void()> work) { return work; }

  const LoadFacts& facts() const { return facts_; }

 protected:
  LoadFacts facts_;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual std::string kind() const = 0;         // "cpu", "hip" or "cuda".
  virtual std::string description() const = 0;  // The processor, its instruction set, and its threads or its driver.
  virtual Target target() const = 0;
  virtual uint64_t available_bytes() const = 0;
  // Those, less what running the plan takes besides its arena.
  virtual uint64_t available_for(const Plan& /*plan*/) const { return available_bytes(); }
  // Measured on each call, which takes about a tenth of a second.
  virtual double measured_flops(DType precision) = 0;
  // The published figure for a card that is known, since our loop cannot reach every card's. Otherwise the measured
  // one.
  double peak_flops(DType precision);

  // The result must not outlive the device.
  virtual std::unique_ptr<LoadedPlan> load(const Plan& plan) = 0;
  virtual void synchronize() = 0;
  // Waits for the work that this queues.
  virtual double seconds_of(const std::function<void()>& work) = 0;
};

// `name` is a value of --device. Nothing stands for the CPU; `auto` refuses to pass over the discrete GPUs,
// where `any` says why it does.
std::optional<gpu::GpuInfo> gpu_named(const std::string& name);
// For `auto`: refuses unless the work may go on without the GPUs that the survey found unusable.
void require_discrete_gpu(const gpu::Survey& survey);
// For a GPU that the user did not name.
void require_no_quarantine(const gpu::GpuInfo& gpu);
// `threads` is 0 for all that the process may use.
std::unique_ptr<Device> open_device(const std::string& name, int threads);

}  // namespace scoria::inline device
