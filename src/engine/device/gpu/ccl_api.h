#pragma once

// Our declarations of RCCL and NCCL, which have the same names and numbers.
// tests/peers/check_gpu_headers.py compares them with the vendors' headers.

#include "engine/device/gpu/driver_api.h"

namespace scoria::gpu {

struct CclId {
  char bytes[128];
};

// clang-format off
// X(name after "nccl", parameters...). Each returns a status, which is 0 for success.
#define SCORIA_CCL_CALLS(X) \
  X(GetVersion, int*) \
  X(GetUniqueId, CclId*) \
  X(CommInitRank, Handle*, int, CclId, int) \
  X(CommDestroy, Handle) \
  X(CommAbort, Handle) \
  X(CommGetAsyncError, Handle, int*) \
  X(GroupStart) \
  X(GroupEnd) \
  X(AllReduce, const void*, void*, size_t, int, int, Handle, Handle) \
  X(AllGather, const void*, void*, size_t, int, Handle, Handle) \
  X(ReduceScatter, const void*, void*, size_t, int, int, Handle, Handle) \
  X(Broadcast, const void*, void*, size_t, int, int, Handle, Handle) \
  X(Reduce, const void*, void*, size_t, int, int, int, Handle, Handle) \
  X(Send, const void*, size_t, int, int, Handle, Handle) \
  X(Recv, void*, size_t, int, int, Handle, Handle)
// clang-format on

constexpr int kCclByte = 1, kCclI32 = 2, kCclI64 = 4, kCclF16 = 6, kCclF32 = 7, kCclBf16 = 9;
constexpr int kCclSum = 0, kCclMax = 2;

struct CclApi {
  // NOLINTNEXTLINE(bugprone-macro-parentheses)
  SCORIA_CCL_CALLS(SCORIA_OWN_MEMBER)
  const char* (*GetErrorString)(int) = nullptr;
};

}  // namespace scoria::gpu
