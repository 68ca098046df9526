#pragma once

#include "device/device.h"
#include "device/gpu/driver.h"

namespace scoria {
class World;
}

namespace scoria::gpu {

struct Survey {
  std::vector<GpuInfo> gpus;  // Those that can be used.
  // Why a vendor's GPUs cannot, whether or not the machine has any.
  std::map<Vendor, std::string> obstacles;

  // A discrete one before an integrated one, then one with matrix units, then by memory. Null if there is none.
  const GpuInfo* best() const;
  // The obstacles of GPUs that the machine does have.
  std::vector<std::string> complaints() const;
};

Survey survey_gpus(const std::vector<Vendor>& vendors = {Vendor::amd, Vendor::nvidia});

struct GpuOptions {
  // Each operation takes its method of this number, or its first if it has fewer. Nothing is checked or timed.
  std::optional<int> forced_method;
  int tuning_seconds = 30;
  bool uses_graphs = true;
  bool is_strict = false;  // A dropped method or a fallback is an error.
  bool uses_libraries = true;
  Path tuning_folder;  // Empty: the one in SCORIA_HOME.

  // SCORIA_GPU_METHOD, SCORIA_GPU_TUNING_SECONDS, SCORIA_GPU_GRAPHS and SCORIA_GPU_STRICT.
  static GpuOptions from_environment();
};

// With a `world`, all its ranks load their plans together.
std::unique_ptr<Device> make_device(const GpuInfo& gpu, const GpuOptions& options, World* world = nullptr);

// Every kernel that a device might ask for in running the plan. Without `every_method`, those not worth timing are left
// out.
std::vector<KernelSource> kernels_to_run(const Plan& plan, const Target& target, bool every_method);

}  // namespace scoria::gpu
