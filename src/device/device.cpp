#include "device/device.h"

#include "base/console.h"
#include "base/error.h"
#include "base/host.h"
#include "device/cpu/cpu_device.h"
#include "device/gpu/gpu_device.h"

namespace scoria {
namespace {

std::optional<gpu::GpuInfo> best_gpu() {
  const gpu::Survey survey = gpu::survey_gpus();
  const gpu::GpuInfo* best = survey.best();
  for (const std::string& complaint : survey.complaints())
    warn("{}\nUsing {} instead; --device chooses without this warning.", complaint,
         best != nullptr ? best->name() : "the CPU");
  return best != nullptr ? std::optional(*best) : std::nullopt;
}

}  // namespace

std::optional<gpu::GpuInfo> gpu_named(const std::string& name) {
  if (name == "cpu") return std::nullopt;
  if (name == "auto") return best_gpu();
  for (const Vendor vendor : {Vendor::amd, Vendor::nvidia}) {
    const std::string kind = gpu::kind_of(vendor);
    if (name != kind && !name.starts_with(kind + ":")) continue;
    const gpu::Survey survey = gpu::survey_gpus({vendor});
    if (survey.gpus.empty()) refuse("--device {}: {}", name, survey.obstacles.at(vendor));
    if (name == kind) return *survey.best();
    std::string choices;
    for (const gpu::GpuInfo& gpu : survey.gpus) {
      if (gpu.name() == name) return gpu;
      choices += fmt::format("{}{} ({})", choices.empty() ? "" : ", ", gpu.name(), gpu.product);
    }
    refuse("--device {}: there is no such GPU, only {}", name, choices);
  }
  refuse("--device {}: expected auto, cpu, hip:N or cuda:N", name);
}

std::unique_ptr<Device> open_device(const std::string& name, int threads) {
  if (const auto chosen = gpu_named(name)) return gpu::make_device(*chosen, gpu::GpuOptions::from_environment());
  return cpu::make_device(cpu::chosen_isa(), threads > 0 ? threads : usable_cpus());
}

}  // namespace scoria
