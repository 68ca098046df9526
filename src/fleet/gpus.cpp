#include "fleet/gpus.h"

#include <fmt/format.h>
#include <grp.h>

#include "fleet/amd.h"
#include "fleet/runtime_variables.h"
#include "fleet/system_files.h"

namespace scoria::inline fleet {

const char* control_file(Vendor vendor) { return vendor == Vendor::amd ? "kfd" : "nvidiactl"; }

const char* name_of(Vendor vendor) { return vendor == Vendor::amd ? "AMD" : "NVIDIA"; }

std::vector<Path> pci_gpus_of(Vendor vendor) {
  std::vector<Path> gpus;
  std::error_code error;
  for (const auto& device : std::filesystem::directory_iterator(system_root() / "sys/bus/pci/devices", error)) {
    if (system_text(device.path() / "vendor") != (vendor == Vendor::amd ? "0x1002" : "0x10de")) continue;
    // Display controllers, and processing accelerators such as Instinct cards.
    const std::string kind = system_text(device.path() / "class");
    if (kind.starts_with("0x03") || kind.starts_with("0x12")) gpus.push_back(device.path());
  }
  return gpus;
}

bool has_gpu_of(Vendor vendor) {
  return !pci_gpus_of(vendor).empty() || is_there(system_root() / "dev" / control_file(vendor)) ||
         is_there(system_root() / (vendor == Vendor::amd ? "sys/class/kfd/kfd" : "proc/driver/nvidia"));
}

bool has_discrete_gpu_of(Vendor vendor) { return vendor == Vendor::amd ? has_discrete_amd_gpu() : has_gpu_of(vendor); }

std::string group_name(int64_t number) {
  const group* entry = ::getgrgid(number);
  return entry != nullptr ? entry->gr_name : std::to_string(number);
}

std::string access_obstacle(Vendor vendor) {
  if (!has_gpu_of(vendor)) return "";
  const DeviceFile file = device_file(control_file(vendor));
  if (file.access == DeviceFile::Access::missing) {
    return vendor == Vendor::amd
               ? "/dev/kfd is missing: load the amdgpu driver, or run the container with --device /dev/kfd --device "
                 "/dev/dri"
               : "/dev/nvidiactl is missing: load the nvidia driver, or run the container with --gpus all";
  }
  if (file.access == DeviceFile::Access::denied)
    return fmt::format("/dev/{} belongs to the group {}, which this user must join", control_file(vendor),
                       group_name(file.group));
  for (const VariableFault& fault : variable_faults(vendor)) {
    if (fault.stops_gpus) return fault.text();
  }
  if (const auto value = raw_variable("HSA_OVERRIDE_GFX_VERSION");
      value && vendor == Vendor::amd && !gfx_override(*value))
    return fmt::format("HSA_OVERRIDE_GFX_VERSION is '{}', which is not of the form 11.0.0", *value);
  for (const char* mask : {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}) {
    const char* value = std::getenv(mask);
    if (value != nullptr && (vendor == Vendor::amd || mask[0] == 'C'))
      return fmt::format("{} is '{}', which may hide it", mask, value);
  }
  return "";
}

}  // namespace scoria::inline fleet
