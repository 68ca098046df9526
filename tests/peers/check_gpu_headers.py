"""Compiles Scoria's declarations of the vendors' libraries against their real headers. A difference fails.

./x exec python tests/peers/check_gpu_headers.py hip hsa hipblaslt rocblas rccl --include /opt/rocm/include
./x exec python tests/peers/check_gpu_headers.py cuda nvml cublaslt nccl --include /usr/local/cuda/include
"""

import argparse
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "src"

# Two types are passed alike if they have one size and kind. Pointers must also point at things of one size.
COMMON = """
#include <cstddef>
#include <type_traits>
#include "engine/device/gpu/gemm_api.h"
using namespace scoria::gpu;
template <class Ours, class Theirs> constexpr bool alike() {
  using A = std::remove_cv_t<std::remove_pointer_t<Ours>>;
  if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<A>) {
    return std::is_pointer_v<Theirs> && sizeof(A) == sizeof(std::remove_pointer_t<Theirs>);
  }
  return sizeof(Ours) == sizeof(Theirs) && std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
}
template <class... Ours> struct Call {
  template <class Status, class... Theirs> static constexpr bool matches(Status (*)(Theirs...)) {
    return sizeof(Status) == sizeof(int) && (alike<Ours, Theirs>() && ...);
  }
};
#define CALL(function, ...) static_assert(Call<__VA_ARGS__>::matches(&function), #function);
#define EQUAL(ours, theirs) static_assert(static_cast<long>(ours) == static_cast<long>(theirs), #ours);
#define FIELD(name) EQUAL(offsetof(HipProperties, name), offsetof(hipDeviceProp_tR0600, name))
"""


def equal(**pairs: str) -> str:
    return "".join(f"EQUAL({ours}, {theirs})\n" for ours, theirs in pairs.items())


def lt_checks(dialect: str, prefix: str, upper: str, types: str, status: str) -> str:
    return f"""
#define LT(name, ...) CALL({prefix}Lt##name, __VA_ARGS__)
SCORIA_LT_CALLS(LT)
EQUAL({dialect}.compute_f32, {upper}_COMPUTE_32F)
EQUAL({dialect}.compute_tf32, {upper}_COMPUTE_32F_FAST_TF32)
EQUAL({dialect}.transpose_a, {upper}LT_MATMUL_DESC_TRANSA)
EQUAL({dialect}.transpose_b, {upper}LT_MATMUL_DESC_TRANSB)
EQUAL({dialect}.as_is, {upper}_OP_N)
EQUAL({dialect}.transposed, {upper}_OP_T)
EQUAL({dialect}.batch_count, {upper}LT_MATRIX_LAYOUT_BATCH_COUNT)
EQUAL({dialect}.batch_stride, {upper}LT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
EQUAL({dialect}.result_bytes, sizeof({prefix}LtMatmulHeuristicResult_t))
EQUAL({dialect}.status_offset, offsetof({prefix}LtMatmulHeuristicResult_t, {status}))
EQUAL(0, offsetof({prefix}LtMatmulHeuristicResult_t, algo))
EQUAL(kLtWorkspaceLimit, {upper}LT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
EQUAL(kLtF32, {types}_R_32F) EQUAL(kLtF16, {types}_R_16F) EQUAL(kLtBf16, {types}_R_16BF)
EQUAL(kLtE4m3, {types}_R_8F_E4M3) EQUAL(kLtE5m2, {types}_R_8F_E5M2)
"""


CCL_CHECKS = """
#include "engine/device/gpu/ccl_api.h"
#define CCL(name, ...) CALL(nccl##name, __VA_ARGS__)
SCORIA_CCL_CALLS(CCL)
static_assert(std::is_same_v<decltype(ncclGetErrorString(ncclSuccess)), const char*>);
EQUAL(0, ncclSuccess)
""" + equal(
    kCclByte="ncclUint8",
    kCclI32="ncclInt32",
    kCclI64="ncclInt64",
    kCclF16="ncclFloat16",
    kCclF32="ncclFloat32",
    kCclBf16="ncclBfloat16",
    kCclSum="ncclSum",
    kCclMax="ncclMax",
)

CHECKS = {
    "rccl": ("rccl/rccl.h", CCL_CHECKS),
    "nccl": ("nccl.h", CCL_CHECKS),
    "hip": (
        "hip/hip_runtime_api.h",
        """
#define SHARED(name, hip, cuda, ...) CALL(hip, __VA_ARGS__)
SCORIA_DRIVER_CALLS(SHARED) SCORIA_HIP_CALLS(CALL)
FIELD(name) FIELD(totalGlobalMem) FIELD(warpSize) FIELD(multiProcessorCount) FIELD(integrated) FIELD(gcnArchName)
EQUAL(kNoDevice + 1, hipErrorInvalidDevice)
"""
        + equal(
            kNonBlockingStream="hipStreamNonBlocking",
            kRelaxedCapture="hipStreamCaptureModeRelaxed",
            kNoDevice="hipErrorNoDevice",
            kNotReady="hipErrorNotReady",
            kUntimedEvent="hipEventDisableTiming",
            kOutOfMemory="hipErrorOutOfMemory",
            kPeerAlreadyEnabled="hipErrorPeerAccessAlreadyEnabled",
        ),
    ),
    "cuda": (
        "cuda.h",
        """
#define SHARED(name, hip, cuda, ...) CALL(cuda, __VA_ARGS__)
SCORIA_DRIVER_CALLS(SHARED) SCORIA_CUDA_CALLS(CALL) SCORIA_HOPPER_CALLS(CALL)
EQUAL(CudaAttribute::multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
EQUAL(CudaAttribute::integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED)
EQUAL(CudaAttribute::major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
EQUAL(CudaAttribute::minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
"""
        + equal(
            kTensorOfUint16="CU_TENSOR_MAP_DATA_TYPE_UINT16",
            kSwizzleOf64Bytes="CU_TENSOR_MAP_SWIZZLE_64B",
            kSwizzleOf128Bytes="CU_TENSOR_MAP_SWIZZLE_128B",
            kPromotionTo128Bytes="CU_TENSOR_MAP_L2_PROMOTION_L2_128B",
            kCudaMostDynamicShared="CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
            kNonBlockingStream="CU_STREAM_NON_BLOCKING",
            kRelaxedCapture="CU_STREAM_CAPTURE_MODE_RELAXED",
            kNoDevice="CUDA_ERROR_NO_DEVICE",
            kNotReady="CUDA_ERROR_NOT_READY",
            kUntimedEvent="CU_EVENT_DISABLE_TIMING",
            kOutOfMemory="CUDA_ERROR_OUT_OF_MEMORY",
            kPeerAlreadyEnabled="CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED",
        ),
    ),
    "hsa": ("hsa/hsa.h", "CALL(hsa_init)\n" + equal(kHsaOutOfResources="HSA_STATUS_ERROR_OUT_OF_RESOURCES")),
    "nvml": (
        "nvml.h",
        """
#include "fleet/nvml_api.h"
using namespace scoria;
#define NVML(name, ...) CALL(nvml##name, __VA_ARGS__)
SCORIA_NVML_CALLS(NVML)
#define PCI(name) EQUAL(offsetof(NvmlPci, name), offsetof(nvmlPciInfo_t, name))
PCI(domain) PCI(bus) PCI(device) PCI(pciDeviceId)
EQUAL(offsetof(NvmlUtilization, gpu), offsetof(nvmlUtilization_t, gpu))
EQUAL(offsetof(NvmlMemory, total), offsetof(nvmlMemory_t, total))
EQUAL(offsetof(NvmlMemory, used), offsetof(nvmlMemory_t, used))
"""
        + equal(
            kNvmlNoPermission="NVML_ERROR_NO_PERMISSION",
            kNvmlNvlink="NVML_P2P_CAPS_INDEX_NVLINK",
            kNvmlP2pWorks="NVML_P2P_STATUS_OK",
            kNvmlDieSensor="NVML_TEMPERATURE_GPU",
            kNvmlSlowdown="NVML_TEMPERATURE_THRESHOLD_SLOWDOWN",
            kNvmlCorrected="NVML_MEMORY_ERROR_TYPE_CORRECTED",
            kNvmlUncorrected="NVML_MEMORY_ERROR_TYPE_UNCORRECTED",
            kNvmlSinceLoad="NVML_VOLATILE_ECC",
        ),
    ),
    "hipblaslt": (
        "hipblaslt/hipblaslt.h",
        lt_checks("kHipblasLt", "hipblas", "HIPBLAS", "HIP", "state")
        + equal(kLtE4m3Fnuz="HIP_R_8F_E4M3_FNUZ", kLtE5m2Fnuz="HIP_R_8F_E5M2_FNUZ"),
    ),
    "cublaslt": (
        "cublasLt.h",
        lt_checks("kCublasLt", "cublas", "CUBLAS", "CUDA", "state")
        + equal(
            kLtReductions="CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK",
            kLtReduceInF32="CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE",
            kLtAlignmentA="CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES",
            kLtAlignmentB="CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES",
        ),
    ),
    "rocblas": (
        "rocblas/rocblas.h",
        "SCORIA_ROCBLAS_CALLS(CALL)\n"
        + equal(
            kRocblasAsIs="rocblas_operation_none",
            kRocblasTransposed="rocblas_operation_transpose",
            kRocblasF16="rocblas_datatype_f16_r",
            kRocblasF32="rocblas_datatype_f32_r",
            kRocblasBf16="rocblas_datatype_bf16_r",
            kRocblasNoAtomics="rocblas_atomics_not_allowed",
        ),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="+", choices=CHECKS)
    parser.add_argument("--include", nargs="+", required=True)
    args = parser.parse_args()
    flags = ["-std=c++20", "-fsyntax-only", "-w", "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"]
    command = ["clang++", *flags, *(f"-I{folder}" for folder in [SOURCE, *args.include]), "-x", "c++", "-"]
    failures = 0
    for library in args.libraries:
        header, checks = CHECKS[library]
        status = subprocess.run(command, input=f"#include <{header}>\n{COMMON}{checks}", text=True).returncode
        print(f"{library}: {'differs' if status else 'agrees'}")
        failures += status != 0
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
