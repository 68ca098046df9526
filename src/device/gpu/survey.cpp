#include <algorithm>

#include "base/error.h"
#include "device/gpu/gpu_device.h"

namespace scoria::gpu {

namespace {

bool has_matrix_unit(const std::string& architecture) try {
  return target_named(architecture).gpu->family.has_matrix_unit;
} catch (const Error&) {
  return false;
}

}  // namespace

const GpuInfo* Survey::best() const {
  const auto merit = [](const GpuInfo& gpu) {
    return std::tuple(!gpu.is_integrated, has_matrix_unit(gpu.architecture), gpu.memory_bytes >> 30, gpu.compute_units);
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
      for (const GpuInfo& gpu : driver.gpus()) {
        target_named(gpu.architecture);
        survey.gpus.push_back(gpu);
      }
    } catch (const Error& error) {
      const std::string cause = access_obstacle(vendor);
      survey.obstacles[vendor] = error.what() + (cause.empty() ? "" : "; " + cause);
    }
  }
  return survey;
}

}  // namespace scoria::gpu
