#include "fleet/nvml.h"

#include <array>

#include "base/environment.h"
#include "base/error.h"
#include "base/module.h"

namespace scoria::inline fleet {
namespace {

Module load_nvml() {
  constexpr const char* kName = "libnvidia-ml.so.1";
  if (!environment_variable("SCORIA_GPU_LIBRARIES")) return Module(kName);
  for (const Path& folder : folders_in("SCORIA_GPU_LIBRARIES")) {
    if (is_there(folder / kName)) return Module(folder / kName);
  }
  fail("{} is not in SCORIA_GPU_LIBRARIES", kName);
}

}  // namespace

Nvml::Nvml(Machine& machine) {
  const bool is_expected = has_gpu_of(Vendor::nvidia);
  // Under WSL a GPU has no entry in /sys, so the library is asked all the same.
  if (!is_expected && environment_variable("SCORIA_SYSROOT")) return;
  unsigned count = 0;
  try {
    const Module module = load_nvml();
#define SCORIA_BIND_NVML(name, ...) module.bind(name, "nvml" #name);
    SCORIA_NVML_CALLS(SCORIA_BIND_NVML)
    SCORIA_BIND_NVML(ErrorString)
    check(Init_v2(), "start");
    std::array<char, 96> version{};
    if (SystemGetDriverVersion(version.data(), version.size()) == 0) machine.versions["nvidia"] = version.data();
    check(DeviceGetCount_v2(&count), "count the GPUs");
  } catch (const Error& error) {
    if (is_expected) machine.nvml_error = error.what();
  }
  for (unsigned index = 0; index < count; ++index) {
    try {
      add_gpu(index);
    } catch (const Error& error) {
      machine.nvml_error = error.what();
    }
  }
  add_links();
}

void Nvml::check(int status, const std::string& action) const {
  if (status != 0) fail("NVML cannot {}: {}", action, ErrorString(status));
}

void Nvml::add_gpu(unsigned index) {
  void* handle = nullptr;
  const int status = DeviceGetHandleByIndex_v2(index, &handle);
  if (status == kNvmlNoPermission) return;
  const std::string action = fmt::format("reach GPU {}", index);
  check(status, action);
  NvmlPci pci{};
  std::array<char, 96> uuid{}, name{};
  check(DeviceGetPciInfo_v3(handle, &pci), action);
  check(DeviceGetUUID(handle, uuid.data(), uuid.size()), action);
  DeviceGetName(handle, name.data(), name.size());
  const std::string address = fmt::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
  Gpu gpu{Vendor::nvidia, address, address, uuid.data(), name.data()};
  gpu.device_id = static_cast<int>(pci.pciDeviceId >> 16);
  if (int major = 0, minor = 0; DeviceGetCudaComputeCapability(handle, &major, &minor) == 0)
    gpu.arch = fmt::format("sm_{}{}", major, minor);
  if (NvmlMemory memory{}; DeviceGetMemoryInfo(handle, &memory) == 0) gpu.memory_bytes = gpu.vram_bytes = memory.total;
  if (unsigned minor = 0; DeviceGetMinorNumber(handle, &minor) == 0) {
    gpu.minor = static_cast<int>(minor);
    gpu.file = device_file(gpu.file_name());
  }
  const Path card = system_root() / "sys/bus/pci/devices" / address;
  gpu.numa_node = static_cast<int>(system_number(card / "numa_node").value_or(-1));
  gpu.cpus = parse_cpu_list(system_text(card / "local_cpulist"));
  handles_[address] = handle;
  gpus_.push_back(std::move(gpu));
}

void Nvml::add_links() {
  for (Gpu& gpu : gpus_) {
    for (const auto& [key, other] : handles_) {
      int nvlink = -1, distance = 0;
      if (key == gpu.key || DeviceGetTopologyCommonAncestor(handles_.at(gpu.key), other, &distance) != 0) continue;
      const bool is_fabric =
          DeviceGetP2PStatus(handles_.at(gpu.key), other, kNvmlNvlink, &nvlink) == 0 && nvlink == kNvmlP2pWorks;
      gpu.links[key] = {is_fabric, distance};
    }
  }
}

std::map<std::string, double> Nvml::readings(const Gpu& gpu) const {
  std::map<std::string, double> readings;
  void* handle = handles_.at(gpu.key);
  const auto add = [&](const char* name, double unit, auto call, auto... arguments) {
    if (unsigned value = 0; call(handle, arguments..., &value) == 0) readings[name] = value / unit;
  };
  add("temperature_c", 1, DeviceGetTemperature, kNvmlDieSensor);
  add("temperature_limit_c", 1, DeviceGetTemperatureThreshold, kNvmlSlowdown);
  add("power_w", 1e3, DeviceGetPowerUsage);
  add("power_cap_w", 1e3, DeviceGetEnforcedPowerLimit);
  add("pcie_lanes", 1, DeviceGetCurrPcieLinkWidth);
  add("pcie_max_lanes", 1, DeviceGetMaxPcieLinkWidth);
  add("pcie_replays", 1, DeviceGetPcieReplayCounter);
  if (NvmlUtilization busy{}; DeviceGetUtilizationRates(handle, &busy) == 0) readings["busy_percent"] = busy.gpu;
  if (NvmlMemory memory{}; DeviceGetMemoryInfo(handle, &memory) == 0)
    readings["memory_used_mb"] = static_cast<double>(memory.used >> 20);
  for (const auto& [name, kind] : {std::pair{"ecc_corrected", kNvmlCorrected}, {"ecc_uncorrected", kNvmlUncorrected}}) {
    if (unsigned long long count = 0; DeviceGetTotalEccErrors(handle, kind, kNvmlSinceLoad, &count) == 0)
      readings[name] = static_cast<double>(count);
  }
  // Remapped rows are to these GPUs what retired pages are to AMD's.
  unsigned corrected = 0, uncorrected = 0, is_pending = 0, has_failed = 0;
  if (DeviceGetRemappedRows(handle, &corrected, &uncorrected, &is_pending, &has_failed) == 0)
    readings.insert(
        {{"pages_retired", corrected + uncorrected}, {"pages_pending", is_pending}, {"pages_unretirable", has_failed}});
  return readings;
}

}  // namespace scoria::inline fleet
