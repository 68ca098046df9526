#pragma once

// From sm_80 on: copies from global to shared memory that need no registers, and reads of whole matrices.

#include "nvidia/ptx.h"

#ifdef __CUDA__
INLINE unsigned shared_address(const void* p) {
  return static_cast<unsigned>(reinterpret_cast<unsigned long>((const __attribute__((address_space(3))) void*)p));
}

// Lanes 8 i to 8 i + 7 name the 16-byte rows of matrix i. Word i of lane l is then word l % 4 of that matrix's row
// l / 4, or of its transpose as 8 by 8 elements of 16 bits.
#define LDMATRIX(name, modifier)                                                                \
  INLINE U<4> name(const void* row) {                                                           \
    unsigned x0, x1, x2, x3;                                                                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(x0), "=r"(x1), "=r"(x2), "=r"(x3)                                       \
                 : "r"(shared_address(row))                                                     \
                 : "memory");                                                                   \
    return {x0, x1, x2, x3};                                                                    \
  }
LDMATRIX(ldmatrix, "")
LDMATRIX(ldmatrix_trans, ".trans")

// 16 bytes, past the first cache, since no workgroup reads them twice.
INLINE void cp_async(void* to, const void* from, bool writes_zeros) {
  asm volatile(
      "{ .reg .pred zeros; setp.ne.u32 zeros, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, zeros; }"
      :
      : "r"(shared_address(to)), "l"((const __attribute__((address_space(1))) void*)from), "r"(unsigned{writes_zeros})
      : "memory");
}
INLINE void cp_async_commit_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Groups>
INLINE void cp_async_wait_group() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Groups) : "memory");
}
#endif

#define HAS_ASYNC_COPY 1

constexpr bool kCopiesFillRuns = false;

// 16 bytes, or zeros.
INLINE void copy_async(char* to, void* base, unsigned shared_offset, unsigned own_offset, bool exists) {
  cp_async(to, static_cast<char*>(base) + own_offset + shared_offset, !exists);
}
INLINE void commit_copies() { cp_async_commit_group(); }

// A thread can wait only for its own copies.
template <int Groups, int CopiesInGroup>
INLINE void barrier_after_copies() {
  cp_async_wait_group<Groups>();
  barrier();
}
