#pragma once

// Our declarations of the HIP runtime and the CUDA driver, so that the build needs neither.
// tests/peers/check_gpu_headers.py compares them with the vendors' headers.

#include <cstddef>
#include <cstdint>

namespace scoria::gpu {

using Handle = void*;

// clang-format off
// X(our name, HIP's, CUDA's, parameters...). Each returns a status, which is 0 for success.
#define SCORIA_DRIVER_CALLS(X) \
  X(initialize, hipInit, cuInit, unsigned) \
  X(version, hipRuntimeGetVersion, cuDriverGetVersion, int*) \
  X(count_devices, hipGetDeviceCount, cuDeviceGetCount, int*) \
  X(describe_error, hipDrvGetErrorString, cuGetErrorString, int, const char**) \
  X(pci_address, hipDeviceGetPCIBusId, cuDeviceGetPCIBusId, char*, int, int) \
  X(can_reach_peer, hipDeviceCanAccessPeer, cuDeviceCanAccessPeer, int*, int, int) \
  X(memory_left, hipMemGetInfo, cuMemGetInfo_v2, size_t*, size_t*) \
  X(allocate, hipMalloc, cuMemAlloc_v2, Handle*, size_t) \
  X(release_memory, hipFree, cuMemFree_v2, Handle) \
  X(allocate_pinned, hipHostMalloc, cuMemHostAlloc, Handle*, size_t, unsigned) \
  X(release_pinned, hipHostFree, cuMemFreeHost, Handle) \
  X(copy_in, hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, Handle, void*, size_t, Handle) \
  X(copy_out, hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, void*, Handle, size_t, Handle) \
  X(copy_across, hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, Handle, Handle, size_t, Handle) \
  X(stream_priorities, hipDeviceGetStreamPriorityRange, cuCtxGetStreamPriorityRange, int*, int*) \
  X(make_stream, hipStreamCreateWithPriority, cuStreamCreateWithPriority, Handle*, unsigned, int) \
  X(release_stream, hipStreamDestroy, cuStreamDestroy_v2, Handle) \
  X(wait_for_stream, hipStreamSynchronize, cuStreamSynchronize, Handle) \
  X(query_stream, hipStreamQuery, cuStreamQuery, Handle) \
  X(wait_for_event, hipStreamWaitEvent, cuStreamWaitEvent, Handle, Handle, unsigned) \
  X(load_module, hipModuleLoadData, cuModuleLoadData, Handle*, const void*) \
  X(release_module, hipModuleUnload, cuModuleUnload, Handle) \
  X(find_kernel, hipModuleGetFunction, cuModuleGetFunction, Handle*, Handle, const char*) \
  X(launch, hipModuleLaunchKernel, cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**) \
  X(make_event, hipEventCreateWithFlags, cuEventCreate, Handle*, unsigned) \
  X(release_event, hipEventDestroy, cuEventDestroy_v2, Handle) \
  X(record_event, hipEventRecord, cuEventRecord, Handle, Handle) \
  X(query_event, hipEventQuery, cuEventQuery, Handle) \
  X(milliseconds_between, hipEventElapsedTime, cuEventElapsedTime, float*, Handle, Handle) \
  X(begin_capture, hipStreamBeginCapture, cuStreamBeginCapture_v2, Handle, int) \
  X(end_capture, hipStreamEndCapture, cuStreamEndCapture, Handle, Handle*) \
  X(release_capture, hipGraphDestroy, cuGraphDestroy, Handle) \
  X(make_graph, hipGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long) \
  X(release_graph, hipGraphExecDestroy, cuGraphExecDestroy, Handle) \
  X(launch_graph, hipGraphLaunch, cuGraphLaunch, Handle, Handle)

// X(name, parameters...).
#define SCORIA_HIP_CALLS(X) \
  X(hipGetDevicePropertiesR0600, HipProperties*, int) \
  X(hipDeviceEnablePeerAccess, int, unsigned) \
  X(hipSetDevice, int)

#define SCORIA_CUDA_CALLS(X) \
  X(cuDeviceGet, int*, int) \
  X(cuDeviceGetName, char*, int, int) \
  X(cuDeviceGetAttribute, int*, int, int) \
  X(cuDeviceTotalMem_v2, size_t*, int) \
  X(cuDevicePrimaryCtxRetain, Handle*, int) \
  X(cuCtxEnablePeerAccess, Handle, unsigned) \
  X(cuFuncSetAttribute, Handle, int, int) \
  X(cuCtxSetCurrent, Handle)

// Only a driver that has an sm_90 need have these.
#define SCORIA_HOPPER_CALLS(X) \
  X(cuTensorMapEncodeTiled, EncodedTensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, const uint32_t*, int, int, int, int)
// clang-format on

struct HipProperties {
  char name[256];
  char unused_1[32];
  size_t totalGlobalMem;
  char unused_2[12];
  int warpSize;
  char unused_3[76];
  int multiProcessorCount;
  int unused_4;
  int integrated;
  char unused_5[760];
  char gcnArchName[256];
  char unused_6[56];
};

struct alignas(64) EncodedTensorMap {
  char unused[128];
};
constexpr int kTensorOfUint16 = 1, kSwizzleOf64Bytes = 2, kSwizzleOf128Bytes = 3, kPromotionTo128Bytes = 2;

// The same in both.
constexpr unsigned kNonBlockingStream = 1, kUntimedEvent = 2;
constexpr int kRelaxedCapture = 2, kOutOfMemory = 2, kNoDevice = 100, kNotReady = 600, kPeerAlreadyEnabled = 704;
constexpr int kCudaStubLibrary = 34;
// An attribute of a kernel.
constexpr int kCudaMostDynamicShared = 8;
// Of hsa_init, in the runtime under HIP.
constexpr int kHsaOutOfResources = 0x1008;

enum class CudaAttribute : uint8_t { multiprocessors = 16, integrated = 18, major = 75, minor = 76 };

struct DriverApi {
#define SCORIA_SHARED_MEMBER(name, hip, cuda, ...) int (*name)(__VA_ARGS__) = nullptr;
#define SCORIA_OWN_MEMBER(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  // NOLINTBEGIN(bugprone-macro-parentheses)
  SCORIA_DRIVER_CALLS(SCORIA_SHARED_MEMBER)
  SCORIA_HIP_CALLS(SCORIA_OWN_MEMBER)
  SCORIA_CUDA_CALLS(SCORIA_OWN_MEMBER)
  SCORIA_HOPPER_CALLS(SCORIA_OWN_MEMBER)
  // NOLINTEND(bugprone-macro-parentheses)
};

}  // namespace scoria::gpu
