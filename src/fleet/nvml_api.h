#pragma once

// Our declarations of NVML. tests/peers/check_gpu_headers.py compares them with NVIDIA's header.

namespace scoria::inline fleet {

struct NvmlPci {
  char unused_1[16];
  unsigned domain, bus, device, pciDeviceId;
  char unused_2[36];
};

struct NvmlMemory {
  unsigned long long total, free, used;
};

struct NvmlUtilization {
  unsigned gpu, memory;
};

// X(name without "nvml", parameters...). Each returns a status, which is 0 for success.
// clang-format off
#define SCORIA_NVML_CALLS(X) \
  X(Init_v2) \
  X(SystemGetDriverVersion, char*, unsigned) \
  X(DeviceGetCount_v2, unsigned*) \
  X(DeviceGetHandleByIndex_v2, unsigned, void**) \
  X(DeviceGetName, void*, char*, unsigned) \
  X(DeviceGetUUID, void*, char*, unsigned) \
  X(DeviceGetMinorNumber, void*, unsigned*) \
  X(DeviceGetPciInfo_v3, void*, NvmlPci*) \
  X(DeviceGetMemoryInfo, void*, NvmlMemory*) \
  X(DeviceGetUtilizationRates, void*, NvmlUtilization*) \
  X(DeviceGetCudaComputeCapability, void*, int*, int*) \
  X(DeviceGetP2PStatus, void*, void*, int, int*) \
  X(DeviceGetTopologyCommonAncestor, void*, void*, int*) \
  X(DeviceGetTemperature, void*, int, unsigned*) \
  X(DeviceGetTemperatureThreshold, void*, int, unsigned*) \
  X(DeviceGetPowerUsage, void*, unsigned*) \
  X(DeviceGetEnforcedPowerLimit, void*, unsigned*) \
  X(DeviceGetCurrPcieLinkWidth, void*, unsigned*) \
  X(DeviceGetMaxPcieLinkWidth, void*, unsigned*) \
  X(DeviceGetPcieReplayCounter, void*, unsigned*) \
  X(DeviceGetTotalEccErrors, void*, int, int, unsigned long long*) \
  X(DeviceGetRemappedRows, void*, unsigned*, unsigned*, unsigned*, unsigned*)
// clang-format on

constexpr int kNvmlNoPermission = 4, kNvmlNvlink = 2, kNvmlP2pWorks = 0;
constexpr int kNvmlDieSensor = 0, kNvmlSlowdown = 1, kNvmlCorrected = 0, kNvmlUncorrected = 1, kNvmlSinceLoad = 0;

struct NvmlApi {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SCORIA_NVML_MEMBER(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  SCORIA_NVML_CALLS(SCORIA_NVML_MEMBER)
  const char* (*ErrorString)(int) = nullptr;
};

}  // namespace scoria::inline fleet
