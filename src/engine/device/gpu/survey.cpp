#include <algorithm>

#include "base/error.h"
#include "engine/device/gpu/gpu_device.h"

namespace scoria::gpu {

namespace {

std::optional<Family> family_of(const std::string& architecture) try {
  return target_named(architecture).gpu->family;
} catch (const Error&) {
  return std::nullopt;
}

// An MI300A shares the host's memory, but is no fallback.
bool is_card(const GpuInfo& gpu) { return !gpu.is_integrated || gpu.architecture == "gfx942"; }

std::string complaint(Vendor vendor, const std::string& obstacle) {
  return fmt::format("an {} GPU is present but cannot be used: {}", name_of(vendor), obstacle);
}

}  // namespace

const GpuInfo* Survey::best() const {
  const auto merit = [](const GpuInfo& gpu) {
    return std::tuple(!gpu.is_integrated, family_of(gpu.architecture).value_or(Family()).has_matrix_unit,
                      gpu.memory_bytes >> 30, gpu.compute_units);
  };
  return gpus.empty() ? nullptr : &*std::ranges::max_element(gpus, {}, merit);
}

std::vector<std::string> Survey::complaints() const {
  std::vector<std::string> result;
  for (const auto& [vendor, obstacle] : obstacles) {
    if (has_gpu_of(vendor) || with_discrete_gpus.contains(vendor)) result.push_back(complaint(vendor, obstacle));
  }
  return result;
}

std::string Survey::loss() const {
  if (std::ranges::any_of(gpus, is_card)) return "";
  for (const auto& [vendor, obstacle] : obstacles) {
    if (has_discrete_gpu_of(vendor) || with_discrete_gpus.contains(vendor)) return complaint(vendor, obstacle);
  }
  return "";
}

Survey survey_gpus(const std::vector<Vendor>& vendors) {
  Survey survey;
  for (const Vendor vendor : vendors) {
    try {
      const Driver& driver = Driver::of(vendor);
      if (driver.gpus().empty()) refuse("{} finds no GPU that it supports", driver.release());
      if (std::ranges::any_of(driver.gpus(), is_card)) survey.with_discrete_gpus.insert(vendor);
      // One that is too old must not hide the others.
      std::ranges::copy_if(driver.gpus(), std::back_inserter(survey.gpus),
                           [](const GpuInfo& gpu) { return family_of(gpu.architecture).has_value(); });
      for (const GpuInfo& gpu : driver.gpus()) target_named(gpu.architecture);
      if (!survey.with_discrete_gpus.contains(vendor) && has_discrete_gpu_of(vendor))
        refuse("{} lists only the integrated one", driver.release());
    } catch (const Error& error) {
      const std::string cause = access_obstacle(vendor);
      survey.obstacles[vendor] = error.what() + (cause.empty() ? "" : "; " + cause);
    }
  }
  return survey;
}

}  // namespace scoria::gpu
