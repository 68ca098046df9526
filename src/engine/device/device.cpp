#include "engine/device/device.h"

#include "base/console.h"
#include "base/error.h"
#include "base/host.h"
#include "engine/device/cpu/cpu_device.h"
#include "engine/device/gpu/gpu_device.h"
#include "fleet/leases.h"

namespace scoria::inline device {
namespace {

// Of the GPUs like the best one, whose kind decides a run's defaults: a sound one first, and then one that no job
// holds.
gpu::GpuInfo best_available(const gpu::Survey& survey) {
  const gpu::GpuInfo& best = *survey.best();
  const auto drawbacks = [&](const gpu::GpuInfo& gpu) {
    return std::tuple(gpu.architecture != best.architecture || gpu.product != best.product,
                      !quarantine_of(gpu.address).empty(), is_leased(gpu.address), &gpu != &best);
  };
  const gpu::GpuInfo& chosen = *std::ranges::min_element(survey.gpus, {}, drawbacks);
  require_no_quarantine(chosen);
  return chosen;
}

std::optional<gpu::GpuInfo> best_gpu(bool takes_any) {
  const gpu::Survey survey = gpu::survey_gpus();
  if (!takes_any) require_discrete_gpu(survey);
  const gpu::GpuInfo* best = survey.best();
  const std::vector<std::string> complaints = is_lent_cores() ? std::vector<std::string>() : survey.complaints();
  for (const std::string& complaint : complaints)
    warn("{}\nUsing {} instead; --device chooses without this warning.", complaint,
         best != nullptr ? best->name() : "the CPU");
  if (takes_any && best == nullptr && complaints.empty())
    note("no AMD or NVIDIA GPU was found, so this runs on the CPU");
  return best != nullptr ? std::optional(best_available(survey)) : std::nullopt;
}

}  // namespace

double Device::peak_flops(DType precision) {
  const std::optional<gpu::Architecture> gpu = target().gpu;
  if (!gpu || !gpu->card) return measured_flops(precision == DType::f16 && !gpu ? DType::f32 : precision);
  return precision == DType::f32 ? gpu->card->f32_flops : gpu->card->bf16_flops;
}

// The CPU has other defaults and a hundredth of the speed, so a night's run there would be a different experiment.
void require_discrete_gpu(const gpu::Survey& survey) {
  const std::string loss = is_lent_cores() ? "" : survey.loss();
  if (loss.empty()) return;
  refuse("{}\nscoria doctor says more. To go on without it, add --device cpu{}.", loss,
         survey.best() != nullptr ? fmt::format(", or --device {} for the integrated GPU", survey.best()->name()) : "");
}

void require_no_quarantine(const gpu::GpuInfo& gpu) {
  if (const std::string reason = quarantine_of(gpu.address); !reason.empty()) {
    refuse(
        "{} is in quarantine, since {}\nscoria jobs slots --release lifts that; on one GPU, --device {} uses it "
        "anyway.",
        gpu.name(), reason, gpu.name());
  }
}

std::optional<gpu::GpuInfo> gpu_named(const std::string& name) {
  if (name == "cpu") return std::nullopt;
  if (name == "auto" || name == "any") return best_gpu(name == "any");
  for (const Vendor vendor : {Vendor::amd, Vendor::nvidia}) {
    const std::string kind = gpu::kind_of(vendor);
    if (name != kind && !name.starts_with(kind + ":")) continue;
    const gpu::Survey survey = gpu::survey_gpus({vendor});
    if (survey.gpus.empty()) refuse("--device {}: {}", name, survey.obstacles.at(vendor));
    if (name == kind) return best_available(survey);
    std::string choices;
    for (const gpu::GpuInfo& gpu : survey.gpus) {
      if (gpu.name() == name) return gpu;
      choices += fmt::format("{}{} ({})", choices.empty() ? "" : ", ", gpu.name(), gpu.product);
    }
    refuse("--device {}: there is no such GPU, only {}", name, choices);
  }
  refuse("--device {}: expected auto, cpu, hip:N, cuda:N or any", name);
}

std::unique_ptr<Device> open_device(const std::string& name, int threads) {
  if (const auto chosen = gpu_named(name)) return gpu::make_device(*chosen, gpu::GpuOptions::from_environment());
  return cpu::make_device(cpu::chosen_isa(), threads > 0 ? threads : usable_cpus());
}

}  // namespace scoria::inline device
