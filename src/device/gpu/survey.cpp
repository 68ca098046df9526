#include <algorithm>

#include "base/error.h"
#include "device/gpu/gpu_device.h"

namespace scoria::gpu {

namespace {

std::optional<Family> family_of(const std::string& architecture) try {
  return target_named(architecture).gpu->family;
} catch (const Error&) {
  return std::nullopt;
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
    if (has_gpu_of(vendor))
      result.push_back(fmt::format("an {} GPU is present but cannot be used: {}", name_of(vendor), obstacle));
  }
  return result;
}

Survey survey_gpus(const std::vector<Vendor>& vendors) {
  Survey survey;
  for (const Vendor vendor : vendors) {
    try {
      const Driver& driver = Driver::of(vendor);
      if (driver.gpus().empty()) refuse("{} finds no GPU that it supports", driver.release());
      // One that is too old must not hide the others.
      std::ranges::copy_if(driver.gpus(), std::back_inserter(survey.gpus),
                           [](const GpuInfo& gpu) { return family_of(gpu.architecture).has_value(); });
      for (const GpuInfo& gpu : driver.gpus()) target_named(gpu.architecture);
    } catch (const Error& error) {
      const std::string cause = access_obstacle(vendor);
      survey.obstacles[vendor] = error.what() + (cause.empty() ? "" : "; " + cause);
    }
  }
  return survey;
}

}  // namespace scoria::gpu
