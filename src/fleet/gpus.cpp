#include "fleet/gpus.h"

#include <fmt/format.h>
#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/environment.h"

namespace scoria {
namespace {

Path system_root() { return environment_variable("SCORIA_SYSROOT").value_or("/"); }

std::string first_word(const Path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

Path device_file(Vendor vendor) { return system_root() / (vendor == Vendor::amd ? "dev/kfd" : "dev/nvidiactl"); }

bool is_there(const Path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

}  // namespace

const char* name_of(Vendor vendor) { return vendor == Vendor::amd ? "AMD" : "NVIDIA"; }

bool has_gpu_of(Vendor vendor) {
  std::error_code error;
  for (const auto& device : std::filesystem::directory_iterator(system_root() / "sys/bus/pci/devices", error)) {
    // Display controllers, and processing accelerators such as Instinct cards.
    const std::string kind = first_word(device.path() / "class");
    const bool is_gpu = kind.starts_with("0x03") || kind.starts_with("0x12");
    if (is_gpu && first_word(device.path() / "vendor") == (vendor == Vendor::amd ? "0x1002" : "0x10de")) return true;
  }
  return is_there(device_file(vendor)) ||
         is_there(system_root() / (vendor == Vendor::amd ? "sys/class/kfd/kfd" : "proc/driver/nvidia"));
}

std::string access_obstacle(Vendor vendor) {
  if (!has_gpu_of(vendor)) return "";
  const Path file = device_file(vendor);
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) {
    return vendor == Vendor::amd
               ? "/dev/kfd is missing: load the amdgpu driver, or run the container with --device /dev/kfd --device "
                 "/dev/dri"
               : "/dev/nvidiactl is missing: load the nvidia driver, or run the container with --gpus all";
  }
  if (::access(file.c_str(), R_OK | W_OK) != 0) {
    const group* owner = ::getgrgid(status.st_gid);
    return fmt::format("/dev/{} belongs to the group {}, which this user must join", file.filename().string(),
                       owner != nullptr ? owner->gr_name : std::to_string(status.st_gid));
  }
  for (const char* mask : {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}) {
    const char* value = std::getenv(mask);
    if (value != nullptr && (vendor == Vendor::amd || mask[0] == 'C'))
      return fmt::format("{} is '{}', which may hide it", mask, value);
  }
  return "";
}

}  // namespace scoria
