#include "tools/doctor/probe.h"

#include <algorithm>

#include "base/error.h"
#include "base/module.h"
#include "engine/device/gpu/gemm.h"
#include "engine/device/gpu/gpu_device.h"
#include "engine/device/gpu/libraries.h"
#include "fleet/messages.h"
#include "fleet/system_files.h"

namespace scoria::inline doctor {
namespace {

void tell_gpu(const gpu::GpuInfo& gpu) {
  tell_parent("gpu", {{"device", gpu.name()},
                      {"vendor", gpu.vendor},
                      {"address", gpu.address},
                      {"product", gpu.product},
                      {"arch", gpu.architecture},
                      {"compute_units", gpu.compute_units},
                      {"memory_bytes", gpu.memory_bytes},
                      {"is_integrated", gpu.is_integrated},
                      {"runtime", gpu::Driver::of(gpu.vendor).release()}});
}

// HIP hides this behind "no device". The runtime under it says the same to one who may not open /dev/kfd.
bool is_out_of_resources() {
  const std::optional<Path> library = gpu::find_library("libhsa-runtime64", 1, gpu::library_folders());
  if (!library || !Module::can_load(*library) || device_file("kfd").access != DeviceFile::Access::granted) return false;
  int (*initialize)() = nullptr;
  Module(*library).bind(initialize, "hsa_init");
  return initialize() == gpu::kHsaOutOfResources;
}

// Lets a driver's own failure through, which gpu_named would turn into a refusal.
std::optional<gpu::GpuInfo> start(const std::string& name) {
  tell_parent("stage", "starting");
  if (name == "cpu") return std::nullopt;
  const Vendor vendor = name.starts_with("hip") ? Vendor::amd : Vendor::nvidia;
  const gpu::Survey survey = gpu::survey_gpus({vendor});
  if (!survey.gpus.empty()) return gpu_named(name);
  if (vendor == Vendor::amd && is_out_of_resources()) fail("HSA_STATUS_ERROR_OUT_OF_RESOURCES");
  gpu::Driver::of(vendor);
  refuse("{}", survey.obstacles.at(vendor));
}

int64_t bytes_to_test(const Device& device, const std::optional<gpu::GpuInfo>& gpu, int64_t megabytes) {
  const auto available = static_cast<int64_t>(device.available_bytes());
  // Taking all of the host's memory would bring out the kernel's killer.
  const int64_t fair =
      gpu && !gpu->is_integrated ? available / 100 * 95 : std::min<int64_t>(available / 4, int64_t{4} << 30);
  return megabytes > 0 ? std::min(megabytes << 20, available / 100 * 95) : fair;
}

void run_probe(const ProbeOptions& options) {
  if (options.kind == "list") {
    for (const std::string& kind : options.devices) {
      const gpu::Survey survey = gpu::survey_gpus({kind == "hip" ? Vendor::amd : Vendor::nvidia});
      std::ranges::for_each(survey.gpus, tell_gpu);
      for (const std::string& complaint : survey.complaints()) tell_parent("obstacle", complaint);
    }
    return;
  }
  const std::optional<gpu::GpuInfo> gpu = start(options.devices.at(0));
  if (gpu) tell_gpu(*gpu);
  if (options.kind == "peers") return probe_peers(options.devices);
  if (options.kind == "libraries") {
    gpu::Stream stream(gpu.value());
    for (const auto& library : gpu::find_gemm_libraries(stream))
      tell_parent("library", fmt::format("{}: {}", library->name(),
                                         std::filesystem::weakly_canonical(library->file()).filename().string()));
    return;
  }
  const std::unique_ptr<Device> device = open_pinned(options.devices[0]);
  if (options.kind == "basics") return probe_basics(*device);
  if (options.kind == "memory") return probe_memory(*device, bytes_to_test(*device, gpu, options.memory_mb));
  if (options.kind == "speed") return probe_speed(*device, options.devices[0]);
  if (options.kind == "burn-in") return probe_burn_in(*device, options.seconds, options.is_large);
  refuse("there is no probe '{}'", options.kind);
}

}  // namespace

void tell_fault(const char* code, const std::string& message) {
  tell_parent("fault", {{"code", code}, {"message", message}});
}

std::vector<uint32_t> noise(size_t words, uint32_t seed) {
  std::vector<uint32_t> result(words);
  uint64_t state = seed;
  for (uint32_t& word : result) word = (state = state * 6364136223846793005 + 1442695040888963407) >> 32;
  return result;
}

std::unique_ptr<Device> open_pinned(const std::string& name) {
  const std::optional<gpu::GpuInfo> gpu = gpu_named(name);
  return gpu ? gpu::make_device(*gpu, {.forced_method = 0, .uses_libraries = false}) : open_device("cpu", 0);
}

void probe_in_this_process(const ProbeOptions& options) {
  // A rank's error must end its job.
  if (options.kind.starts_with("collectives")) return probe_collectives(options);
  try {
    run_probe(options);
  } catch (const gpu::DriverError& error) {
    // Another process may have the memory.
    error.code == gpu::kOutOfMemory ? tell_parent("obstacle", error.what())
                                    : tell_fault("gpu_failed", fmt::format("failed: {}", error.what()));
  } catch (const std::exception& error) {
    tell_parent("obstacle", error.what());
  }
}

std::vector<KernelSource> probe_kernels(const Target& target) {
  std::vector<KernelSource> kernels;
  const auto add = [&](const std::vector<Plan>& plans, gpu::Coverage coverage) {
    for (const Plan& plan : plans)
      std::ranges::move(gpu::kernels_to_run(plan, target, coverage), std::back_inserter(kernels));
  };
  // Only the probe of speed tunes.
  add(speed_plans(target), gpu::Coverage::every_method);
  for (const std::vector<Plan>& plans :
       {basics_plans(target), memory_plans(target), {burn_in_plan(target, false), burn_in_plan(target, true)}})
    add(plans, gpu::Coverage::best_guess);
  return kernels;
}

}  // namespace scoria::inline doctor
