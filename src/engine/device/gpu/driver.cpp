#include "engine/device/gpu/driver.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/environment.h"
#include "base/error.h"
#include "base/module.h"
#include "base/text.h"
#include "engine/device/gpu/libraries.h"
#include "fleet/ranks.h"
#include "fleet/runtime_variables.h"

namespace scoria::gpu {
namespace {

// As the drivers count: HIP 6.3, and CUDA 11.5 for the PTX version and for graphs.
constexpr int kOldestHip = 60300000, kOldestCuda = 11050;
// For the TMA, and for a kernel with more than 4 KB of parameters.
constexpr int kOldestCudaForHopper = 12010;

Path locate(Vendor vendor) {
  const bool is_amd = vendor == Vendor::amd;
  if (const auto found = find_runtime(vendor)) return *found;
  const std::vector<const char*> names =
      is_amd ? std::vector{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"} : std::vector{"libcuda.so.1"};
  for (const char* name : names) {
    if (is_known_to_loader(name)) return name;
  }
  if (is_amd) refuse("the HIP runtime (libamdhip64) was not found; install ROCm 6.3 or newer, or set ROCM_PATH");
  refuse(
      "the NVIDIA driver's library (libcuda.so.1) was not found; install the driver, or run the container with --gpus");
}

// The runtimes read these once, as they start. A value of the user's stands.
void set_runtime_variables(Vendor vendor) {
  const auto set_default = [](const char* name, const std::string& value) {
    if (!environment_variable(name)) ::setenv(name, value.c_str(), 1);
  };
  // RCCL demands it on gfx942 and gfx950, unless the firmware is recent and it can read the version.
  if (vendor == Vendor::amd && is_launched_rank()) set_default("HSA_NO_SCRATCH_RECLAIM", "1");
  // The driver's own place is in the user's home. Where that is read-only, every process would compile all PTX again.
  if (vendor == Vendor::nvidia) set_default("CUDA_CACHE_PATH", scoria_home() / "cuda-cache");
}

Module load(const Path& library) {
  try {
    return Module(library);
  } catch (const Error& error) {
    restart_if_runtime_is_too_old(error.what());
    throw;
  }
}

}  // namespace

const char* kind_of(Vendor vendor) { return vendor == Vendor::amd ? "hip" : "cuda"; }

std::string GpuInfo::name() const { return fmt::format("{}:{}", kind_of(vendor), ordinal); }

const Driver& Driver::of(Vendor vendor) {
  static std::map<Vendor, Driver> drivers;
  if (!drivers.contains(vendor)) drivers.emplace(vendor, Driver(vendor));
  return drivers.at(vendor);
}

Driver::Driver(Vendor vendor) : vendor_(vendor), library_(locate(vendor)) {
  set_runtime_variables(vendor);
  bind();
  int count = 0, status = initialize(0);
  if (status == 0) status = count_devices(&count);
  // HIP reports an invalid device, the next status, when it has none at all.
  if (status == kNoDevice || status == kNoDevice + 1) return;
  if (vendor == Vendor::nvidia && status == kCudaStubLibrary)
    refuse("{} is the toolkit's stub, not the driver; install that, or take the stubs off LD_LIBRARY_PATH",
           library_.string());
  check(status, "start");
  for (int ordinal = 0; ordinal < count; ++ordinal) gpus_.push_back(describe(ordinal));
  if (std::ranges::count(gpus_, "sm_90", &GpuInfo::architecture) > 0) bind_for_hopper();
}

void Driver::bind() {
  const Module module = load(library_);
  const bool is_amd = vendor_ == Vendor::amd;
  module.bind(version, is_amd ? "hipRuntimeGetVersion" : "cuDriverGetVersion");
  read_release();
#define SCORIA_BIND_SHARED(name, hip, cuda, ...) module.bind(name, is_amd ? #hip : #cuda);
#define SCORIA_BIND_OWN(name, ...) module.bind(name, #name);
  SCORIA_DRIVER_CALLS(SCORIA_BIND_SHARED)
  if (is_amd) {
    SCORIA_HIP_CALLS(SCORIA_BIND_OWN)
  } else {
    SCORIA_CUDA_CALLS(SCORIA_BIND_OWN)
  }
}

void Driver::bind_for_hopper() {
  if (int number = 0; version(&number) == 0 && number < kOldestCudaForHopper)
    refuse("{} is {}, but an sm_90 GPU needs 12.1 or newer", library_.string(), release_);
  const Module module = load(library_);
  SCORIA_HOPPER_CALLS(SCORIA_BIND_OWN)
}

void Driver::read_release() {
  int number = 0;
  const bool is_amd = vendor_ == Vendor::amd, is_known = version(&number) == 0;
  release_ = is_amd ? fmt::format("HIP {}.{}.{}", number / 10000000, number / 100000 % 100, number % 100000)
                    : fmt::format("CUDA {}.{}", number / 1000, number % 1000 / 10);
  if (!is_known) release_ = is_amd ? "HIP" : "CUDA";
  if (is_known && number < (is_amd ? kOldestHip : kOldestCuda))
    refuse("{} is {}, but {} or newer is needed", library_.string(), release_, is_amd ? "6.3" : "11.5");
}

int Driver::device_of(int ordinal) const {
  int device = ordinal;
  if (vendor_ == Vendor::nvidia) check(cuDeviceGet(&device, ordinal), "find a GPU");
  return device;
}

Handle Driver::context_of(int ordinal) const {
  Handle context = nullptr;
  check(cuDevicePrimaryCtxRetain(&context, device_of(ordinal)), "select the GPU");
  return context;
}

GpuInfo Driver::describe(int ordinal) const {
  GpuInfo info{.vendor = vendor_, .ordinal = ordinal};
  const int device = device_of(ordinal);
  std::array<char, 32> address{};
  // A simulator may have none.
  info.address =
      pci_address(address.data(), address.size() - 1, device) == 0 ? lower_case(address.data()) : info.name();
  if (vendor_ == Vendor::amd) {
    HipProperties properties{};
    check(hipGetDevicePropertiesR0600(&properties, ordinal), "describe a GPU");
    const std::string target = properties.gcnArchName;
    info.product = properties.name;
    info.architecture = target.substr(0, target.find(':'));
    // From gfx10 on, HIP counts pairs of compute units.
    const bool counts_pairs = info.architecture.starts_with("gfx1") && hip_switch("GPU_ENABLE_WGP_MODE").value_or(true);
    info.compute_units = properties.multiProcessorCount * (counts_pairs ? 2 : 1);
    info.memory_bytes = properties.totalGlobalMem;
    info.is_integrated = properties.integrated != 0;
    return info;
  }
  std::array<char, 256> name{};
  size_t bytes = 0;
  check(cuDeviceGetName(name.data(), name.size() - 1, device), "describe a GPU");
  check(cuDeviceTotalMem_v2(&bytes, device), "describe a GPU");
  const auto attribute = [&](CudaAttribute which) {
    int value = 0;
    check(cuDeviceGetAttribute(&value, static_cast<int>(which), device), "describe a GPU");
    return value;
  };
  info.product = name.data();
  info.architecture = fmt::format("sm_{}{}", attribute(CudaAttribute::major), attribute(CudaAttribute::minor));
  info.compute_units = attribute(CudaAttribute::multiprocessors);
  info.memory_bytes = bytes;
  info.is_integrated = attribute(CudaAttribute::integrated) != 0;
  return info;
}

void Driver::select(int ordinal) const {
  check(vendor_ == Vendor::amd ? hipSetDevice(ordinal) : cuCtxSetCurrent(context_of(ordinal)), "select the GPU");
}

bool Driver::enable_peer(int selected, int peer) const {
  int can = 0;
  check(can_reach_peer(&can, device_of(selected), device_of(peer)), "tell whether two GPUs can reach each other");
  if (can == 0) return false;
  const int status =
      vendor_ == Vendor::amd ? hipDeviceEnablePeerAccess(peer, 0) : cuCtxEnablePeerAccess(context_of(peer), 0);
  if (status != kPeerAlreadyEnabled) check(status, "let a GPU reach another");
  return true;
}

void Driver::check(int status, std::string_view action) const {
  if (status == 0) return;
  const char* words = nullptr;
  describe_error(status, &words);
  throw DriverError(
      fmt::format("{} cannot {}: {} (error {})", release_, action, words != nullptr ? words : "unknown error", status),
      status);
}

}  // namespace scoria::gpu
