#pragma once

// Our declarations of hipBLASLt, cuBLASLt and rocBLAS. tests/peers/check_gpu_headers.py compares them with the vendors'
// headers.

#include "engine/device/gpu/driver_api.h"

namespace scoria::gpu {

// clang-format off
// X(name after "hipblasLt" or "cublasLt", parameters...). Each returns a status, which is 0 for success.
#define SCORIA_LT_CALLS(X) \
  X(Create, Handle*) \
  X(Destroy, Handle) \
  X(MatrixLayoutCreate, Handle*, int, uint64_t, uint64_t, int64_t) \
  X(MatrixLayoutDestroy, Handle) \
  X(MatrixLayoutSetAttribute, Handle, int, const void*, size_t) \
  X(MatmulDescCreate, Handle*, int, int) \
  X(MatmulDescDestroy, Handle) \
  X(MatmulDescSetAttribute, Handle, int, const void*, size_t) \
  X(MatmulPreferenceCreate, Handle*) \
  X(MatmulPreferenceDestroy, Handle) \
  X(MatmulPreferenceSetAttribute, Handle, int, const void*, size_t) \
  X(MatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, void*, int*) \
  X(Matmul, Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*, const void*, Handle, void*, Handle, const void*, void*, size_t, Handle)

#define SCORIA_ROCBLAS_CALLS(X) \
  X(rocblas_create_handle, Handle*) \
  X(rocblas_destroy_handle, Handle) \
  X(rocblas_set_stream, Handle, Handle) \
  X(rocblas_set_atomics_mode, Handle, int) \
  X(rocblas_set_workspace, Handle, void*, size_t) \
  X(rocblas_gemm_strided_batched_ex, Handle, int, int, int, int, int, const void*, const void*, int, int, int64_t, const void*, int, int, int64_t, const void*, const void*, int, int, int64_t, void*, int, int, int64_t, int, int, int, int32_t, uint32_t)
// clang-format on

struct GemmApi {
  // NOLINTBEGIN(bugprone-macro-parentheses)
  SCORIA_LT_CALLS(SCORIA_OWN_MEMBER)
  SCORIA_ROCBLAS_CALLS(SCORIA_OWN_MEMBER)
  // NOLINTEND(bugprone-macro-parentheses)
};

// Where the two Lt libraries differ.
struct LtDialect {
  const char* prefix;
  int compute_f32, compute_tf32;
  int transpose_a, transpose_b;   // Attributes of a product.
  int as_is, transposed;          // Their values.
  int batch_count, batch_stride;  // Attributes of a layout.
  // Of a heuristic's result, which begins with the algorithm.
  size_t result_bytes, status_offset;
};
constexpr LtDialect kHipblasLt{"hipblasLt", 2, 6, 0, 1, 111, 112, 0, 1, 56, 32};
constexpr LtDialect kCublasLt{"cublasLt", 68, 77, 3, 4, 0, 1, 5, 6, 96, 72};

constexpr int kLtF32 = 0, kLtF16 = 2, kLtBf16 = 14, kLtE4m3 = 28, kLtE5m2 = 29;
// gfx942's own 8-bit floats, which read our codes as half their value.
constexpr int kLtE4m3Fnuz = 1000, kLtE5m2Fnuz = 1001;
constexpr int kLtWorkspaceLimit = 1;
// cuBLASLt's further preferences.
constexpr int kLtReductions = 3, kLtReduceInF32 = 2, kLtAlignmentA = 5, kLtAlignmentB = 6;

constexpr int kRocblasAsIs = 111, kRocblasTransposed = 112;
constexpr int kRocblasF16 = 150, kRocblasF32 = 151, kRocblasBf16 = 168;
constexpr int kRocblasNoAtomics = 0;

}  // namespace scoria::gpu
