#pragma once

#include "engine/device/device.h"
#include "engine/device/gpu/driver.h"

namespace scoria::inline device {
class World;
}

namespace scoria::gpu {

struct Survey {
  std::vector<GpuInfo> gpus;  // Those that can be used.
  // Why a vendor's GPUs cannot, whether or not the machine has any.
  std::map<Vendor, std::string> obstacles;
  std::set<Vendor> with_discrete_gpus;  // As their runtimes list them, usable or not.

  // A discrete one before an integrated one, then one with matrix units, then by memory. Null if there is none.
  const GpuInfo* best() const;
  // The obstacles of GPUs that the machine does have.
  std::vector<std::string> complaints() const;
  // Why the machine's discrete GPUs cannot be used. Empty if it has none, or one can.
  std::string loss() const;
};

Survey survey_gpus(const std::vector<Vendor>& vendors = {Vendor::amd, Vendor::nvidia});

struct GpuOptions {
  // Each operation takes its method of this number, or its first if it has fewer. Nothing is checked or timed.
  std::optional<int> forced_method;
  int tuning_seconds = 120;         // For finding faster methods than the first that passes.
  bool times_every_method = false;  // Even those that are expected to lose by far.
  bool uses_graphs = true;
  bool is_strict = false;  // A dropped method or a fallback is an error.
  bool uses_libraries = true;
  bool is_trial = false;  // Forced methods are on trial, as in the self-test.
  Path tuning_folder;     // Empty: the usual one.

  // From the variables that docs/gpus.md lists.
  static GpuOptions from_environment();
};

// With a `world`, all its ranks load their plans together.
std::unique_ptr<Device> make_device(const GpuInfo& gpu, const GpuOptions& options, World* world = nullptr);

// Which methods of each operation. The plain one is always among them.
enum class Coverage : uint8_t { best_guess, every_method };

// The kernels that a device needs to check and run the plan. On a CPU, those are the plan's own.
std::vector<KernelSource> kernels_to_run(const Plan& plan, const Target& target,
                                         Coverage coverage = Coverage::every_method);

}  // namespace scoria::gpu
