// The stand-in for libnvidia-ml. Names, numbers and offsets are NVIDIA's, and are not taken from src/.
#include <cstring>

#include "emulator/runtime.h"

using namespace emulator;

namespace {

constexpr int kNotSupportedHere = 3, kGpuIsLost = 15, kVersionMismatch = 18;

int give_text(char* place, unsigned room, const std::string& text) {
  return give(place + text.copy(place, room - 1), '\0');
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* nvmlErrorString(int status) {
  return status == kGpuIsLost ? "GPU is lost" : "Driver/library version mismatch";
}

STAND_IN nvmlInit_v2() { return has_fault("nvml-mismatch") ? kVersionMismatch : 0; }
STAND_IN nvmlSystemGetDriverVersion(char* text, unsigned room) { return give_text(text, room, "580.65.06"); }
STAND_IN nvmlDeviceGetCount_v2(unsigned* count) { return give(count, installed_gpus(false).size()); }

STAND_IN nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu** gpu) {
  *gpu = installed_gpus(false).at(index);
  return (*gpu)->has("off-the-bus") ? kGpuIsLost : 0;
}

STAND_IN nvmlDeviceGetName(Gpu* gpu, char* text, unsigned room) {
  return give_text(text, room, "Emulated " + gpu->target);
}
STAND_IN nvmlDeviceGetUUID(Gpu* gpu, char* text, unsigned room) { return give_text(text, room, gpu->uuid()); }
STAND_IN nvmlDeviceGetMinorNumber(Gpu* gpu, unsigned* minor) { return give(minor, gpu->number); }

STAND_IN nvmlDeviceGetPciInfo_v3(Gpu* gpu, char* info) {
  const int bus = gpu->bus();
  std::memset(info, 0, 68);
  std::memcpy(info + 20, &bus, sizeof bus);
  return kSuccess;
}

STAND_IN nvmlDeviceGetMemoryInfo(Gpu* gpu, unsigned long long* bytes) {
  bytes[0] = bytes[1] = gpu->bytes;
  return give(bytes + 2, 0);
}

STAND_IN nvmlDeviceGetCudaComputeCapability(Gpu* gpu, int* major, int* minor) {
  *major = std::stoi(gpu->target.substr(3)) / 10;
  return give(minor, gpu->target.back() - '0');
}

// NVLink joins GPUs 0 and 1, 2 and 3, and so on.
STAND_IN nvmlDeviceGetP2PStatus(Gpu* a, Gpu* b, int ability, int* status) {
  return give(status, ability == 2 && a->number / 2 == b->number / 2 ? 0 : 5);
}
STAND_IN nvmlDeviceGetTopologyCommonAncestor(Gpu* /*a*/, Gpu* /*b*/, int* level) { return give(level, 40); }

STAND_IN nvmlDeviceGetTemperature(Gpu* gpu, int /*sensor*/, unsigned* celsius) {
  if (gpu->has("hung-sensors")) hang();
  return give(celsius, 41);
}
STAND_IN nvmlDeviceGetTemperatureThreshold(Gpu* /*gpu*/, int kind, unsigned* celsius) {
  return give(celsius, kind == 1 ? 89 : 92);
}
STAND_IN nvmlDeviceGetUtilizationRates(Gpu* /*gpu*/, unsigned* percentages) { return give(percentages, 40); }
STAND_IN nvmlDeviceGetPowerUsage(Gpu* /*gpu*/, unsigned* milliwatts) { return give(milliwatts, 61500); }
STAND_IN nvmlDeviceGetEnforcedPowerLimit(Gpu* /*gpu*/, unsigned* milliwatts) { return give(milliwatts, 400000); }
STAND_IN nvmlDeviceGetCurrPcieLinkWidth(Gpu* /*gpu*/, unsigned* lanes) { return give(lanes, 16); }
STAND_IN nvmlDeviceGetMaxPcieLinkWidth(Gpu* /*gpu*/, unsigned* lanes) { return give(lanes, 16); }
STAND_IN nvmlDeviceGetPcieReplayCounter(Gpu* /*gpu*/, unsigned* count) { return give(count, 0); }

STAND_IN nvmlDeviceGetTotalEccErrors(Gpu* gpu, int kind, int /*since*/, unsigned long long* count) {
  return gpu->has("ecc") ? give(count, kind == 1 ? static_cast<int>(gpu->option("ecc")) : 0) : kNotSupportedHere;
}
STAND_IN nvmlDeviceGetRemappedRows(Gpu* /*gpu*/, unsigned* /*corrected*/, unsigned* /*uncorrected*/,
                                   unsigned* /*pending*/, unsigned* /*failed*/) {
  return kNotSupportedHere;
}
