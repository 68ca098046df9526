// The stand-ins for libamdhip64 and libcuda. Names, numbers and offsets are the vendors', and are not taken from src/.
#include <fcntl.h>
#include <sys/file.h>

#include <cstdio>
#include <cstring>

#include "emulator/hopper.h"
#include "emulator/runtime.h"

using namespace emulator;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define IN_BOTH(function, hip, cuda, parameters, arguments) \
  STAND_IN hip parameters { return function arguments; }    \
  STAND_IN cuda parameters { return function arguments; }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
IN_BOTH(memory_left, hipMemGetInfo, cuMemGetInfo_v2, (size_t* a, size_t* b), (a, b))
IN_BOTH(allocate, hipMalloc, cuMemAlloc_v2, (void** a, size_t b), (a, b))
IN_BOTH(release, hipFree, cuMemFree_v2, (void* a), (a))
IN_BOTH(allocate_pinned, hipHostMalloc, cuMemHostAlloc, (void** a, size_t b, unsigned c), (a, b, c))
IN_BOTH(release_pinned, hipHostFree, cuMemFreeHost, (void* a), (a))
IN_BOTH(copy_in, hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, (void* a, void* b, size_t c, void* d), (a, b, c, d))
IN_BOTH(copy_out, hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, (void* a, void* b, size_t c, void* d), (a, b, c, d))
IN_BOTH(copy_across, hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, (void* a, void* b, size_t c, void* d), (a, b, c, d))
IN_BOTH(make_stream, hipStreamCreateWithPriority, cuStreamCreateWithPriority, (void** a, unsigned b, int c), (a, b, c))
IN_BOTH(release_stream, hipStreamDestroy, cuStreamDestroy_v2, (void* a), (a))
IN_BOTH(wait_for_stream, hipStreamSynchronize, cuStreamSynchronize, (void* a), (a))
IN_BOTH(query_stream, hipStreamQuery, cuStreamQuery, (void* a), (a))
IN_BOTH(wait_for_event, hipStreamWaitEvent, cuStreamWaitEvent, (void* a, void* b, unsigned c), (a, b, c))
IN_BOTH(query_event, hipEventQuery, cuEventQuery, (void* a), (a))
IN_BOTH(load_module, hipModuleLoadData, cuModuleLoadData, (void** a, const void* b), (a, b))
IN_BOTH(release_module, hipModuleUnload, cuModuleUnload, (void* a), (a))
IN_BOTH(find_kernel, hipModuleGetFunction, cuModuleGetFunction, (void** a, void* b, const char* c), (a, b, c))
IN_BOTH(launch, hipModuleLaunchKernel, cuLaunchKernel,
        (void* a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, unsigned g, unsigned h, void* i, void** j, void** k),
        (a, b, c, d, e, f, g, h, i, j, k))
IN_BOTH(make_event, hipEventCreateWithFlags, cuEventCreate, (void** a, unsigned b), (a, b))
IN_BOTH(release_event, hipEventDestroy, cuEventDestroy_v2, (void* a), (a))
IN_BOTH(record_event, hipEventRecord, cuEventRecord, (void* a, void* b), (a, b))
IN_BOTH(milliseconds_between, hipEventElapsedTime, cuEventElapsedTime, (float* a, void* b, void* c), (a, b, c))
IN_BOTH(begin_capture, hipStreamBeginCapture, cuStreamBeginCapture_v2, (void* a, int b), (a, b))
IN_BOTH(end_capture, hipStreamEndCapture, cuStreamEndCapture, (void* a, void** b), (a, b))
IN_BOTH(release_graph, hipGraphDestroy, cuGraphDestroy, (void* a), (a))
IN_BOTH(make_graph, hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, (void** a, void* b, unsigned long long c), (a, b, c))
IN_BOTH(release_graph, hipGraphExecDestroy, cuGraphExecDestroy, (void* a), (a))
IN_BOTH(launch_graph, hipGraphLaunch, cuGraphLaunch, (void* a, void* b), (a, b))
// clang-format on

namespace {

std::string product_of(const Gpu& gpu) {
  const char* named = std::getenv("EMULATED_GPU_NAME");
  return named != nullptr ? named : "Emulated " + gpu.target;
}

// In exclusive-process mode, the first process to ask keeps the GPU until it ends.
bool may_have_context() {
  const char* file = std::getenv("EMULATED_GPU_LOCK");
  static const bool is_granted =
      file == nullptr || ::flock(::open(file, O_CREAT | O_RDWR | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB) == 0;
  return is_granted;
}

Gpu& nvidia(int device) { return *gpus_of(false).at(device); }

int give_address(char* text, int room, const Gpu& gpu) {
  return std::snprintf(text, room, "0000:%02X:00.0", gpu.bus()) < room ? kSuccess : kInvalidValue;
}

}  // namespace

STAND_IN hipInit(unsigned /*flags*/) { return start(true); }
STAND_IN hipRuntimeGetVersion(int* version) { return give(version, has_fault("old-runtime") ? 60140091 : 70151802); }
STAND_IN hipGetDeviceCount(int* count) { return give(count, static_cast<int>(gpus_of(true).size())); }
STAND_IN hipDrvGetErrorString(int status, const char** words) { return give(words, describe(status)); }
STAND_IN hipDeviceGetStreamPriorityRange(int* least, int* greatest) { return give(least, 1) | give(greatest, -1); }
STAND_IN hipSetDevice(int ordinal) { return select(true, ordinal); }

STAND_IN hipDeviceGetPCIBusId(char* text, int room, int ordinal) {
  return give_address(text, room, *gpus_of(true).at(ordinal));
}
STAND_IN hipDeviceCanAccessPeer(int* can, int ordinal, int peer) { return give(can, ordinal != peer ? 1 : 0); }
STAND_IN hipDeviceEnablePeerAccess(int /*peer*/, unsigned flags) { return flags == 0 ? kSuccess : kInvalidValue; }
STAND_IN hsa_init() { return has_fault("out-of-resources") ? 0x1008 : 0; }

STAND_IN hipGetDevicePropertiesR0600(char* properties, int ordinal) {
  const Gpu& gpu = *gpus_of(true).at(ordinal);
  const auto put = [&](int offset, auto value) { std::memcpy(properties + offset, &value, sizeof(value)); };
  std::memset(properties, 0, 1472);
  product_of(gpu).copy(properties, 255);
  put(288, gpu.bytes);
  put(308, gpu.wave());
  // On RDNA it counts workgroup processors.
  put(388, gpu.wave() == 32 ? gpu.units() / 2 : gpu.units());
  put(396, gpu.has("integrated") ? 1 : 0);
  (gpu.target + (gpu.wave() == 64 ? ":sramecc+:xnack-" : "")).copy(properties + 1160, 255);
  return kSuccess;
}

STAND_IN cuInit(unsigned /*flags*/) { return start(false); }
STAND_IN cuDriverGetVersion(int* version) { return give(version, has_fault("old-runtime") ? 11020 : 13000); }
STAND_IN cuDeviceGetCount(int* count) { return give(count, static_cast<int>(gpus_of(false).size())); }
STAND_IN cuGetErrorString(int status, const char** words) { return give(words, describe(status)); }
STAND_IN cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
STAND_IN cuDeviceTotalMem_v2(size_t* bytes, int device) { return give(bytes, nvidia(device).bytes); }
STAND_IN cuDevicePrimaryCtxRetain(void** context, int device) {
  return may_have_context() ? give(context, &nvidia(device)) : kDeviceUnavailable;
}
STAND_IN cuCtxGetStreamPriorityRange(int* least, int* greatest) { return give(least, 0) | give(greatest, -5); }
STAND_IN cuDeviceGetPCIBusId(char* text, int room, int device) { return give_address(text, room, nvidia(device)); }
STAND_IN cuDeviceCanAccessPeer(int* can, int device, int peer) { return give(can, device != peer ? 1 : 0); }
STAND_IN cuCtxEnablePeerAccess(void* /*context*/, unsigned flags) { return flags == 0 ? kSuccess : kInvalidValue; }
STAND_IN cuFuncSetAttribute(void* kernel, int attribute, int value) {
  return attribute == 8 ? allow_shared_bytes(kernel, value) : kInvalidValue;
}

// Only of four axes of 16-bit integers, with a swizzle as wide as the box.
STAND_IN cuTensorMapEncodeTiled(TensorMap* map, int type, uint32_t rank, void* address, const uint64_t* extents,
                                const uint64_t* strides, const uint32_t* box, const uint32_t* steps, int interleave,
                                int swizzle, int /*promotion*/, int fill) {
  if (type != 1 || rank != 4 || interleave != 0 || fill != 0 || 2 * box[0] != 16U << swizzle) return kNotSupported;
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || reinterpret_cast<uintptr_t>(address) % 16 != 0)
    return kInvalidValue;
  *map = {.address = static_cast<char*>(address), .swizzle_bytes = 16U << swizzle};
  for (int i = 0; i < 4; ++i) {
    map->extents[i] = extents[i];
    map->strides[i] = i == 0 ? 2 : strides[i - 1];
    map->box[i] = box[i];
    if (extents[i] == 0 || box[i] == 0 || box[i] > 256 || steps[i] != 1 || (i > 0 && map->strides[i] % 16 != 0))
      return kInvalidValue;
  }
  return kSuccess;
}

STAND_IN cuCtxSetCurrent(void* context) {
  const std::vector<Gpu*> gpus = gpus_of(false);
  return select(false, static_cast<int>(std::ranges::find(gpus, context) - gpus.begin()));
}

STAND_IN cuDeviceGetName(char* name, int room, int device) {
  name[product_of(nvidia(device)).copy(name, room - 1)] = '\0';
  return kSuccess;
}

STAND_IN cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int version = std::stoi(nvidia(device).target.substr(3));
  if (attribute == 16) return give(value, nvidia(device).units());
  if (attribute == 18) return give(value, nvidia(device).has("integrated") ? 1 : 0);
  return attribute == 75 || attribute == 76 ? give(value, attribute == 75 ? version / 10 : version % 10)
                                            : kInvalidValue;
}
