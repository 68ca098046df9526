#pragma once

// gfx950's loads from global straight to shared memory, and its transposing reads. gfx942 has such loads too, but of 4
// bytes a lane, which takes twice the instructions of going through registers.

#include "amd/amd.h"
#include "common/unit.h"

#define HAS_ASYNC_COPY 1

constexpr bool kCopiesFillRuns = true;

// Lane l's 16 bytes go from base + shared_offset + own_offset to `to` + 16 l. Only the last two arguments may differ
// within a wave. The load is one from a buffer, since an offset beyond that reads as zeros.
INLINE void copy_async(char* to, void* base, unsigned shared_offset, unsigned own_offset, bool exists) {
  constexpr unsigned kBeyond = 1U << 31, kRawWords = 0x20000;
  __builtin_amdgcn_raw_ptr_buffer_load_lds(__builtin_amdgcn_make_buffer_rsrc(base, 0, kBeyond, kRawWords),
                                           (IN_SPACE(3) void*)to, 16, exists ? own_offset : kBeyond, shared_offset, 0,
                                           0);
}
INLINE void commit_copies() {}

// Loads finish in order, so it is enough to bound how many are unfinished. barrier()'s fence would wait for all.
template <int Groups, int CopiesInGroup>
INLINE void barrier_after_copies() {
  // vmcnt lies in bits 0 to 3 and 14 to 15. The zeros of lgkmcnt wait for this wave's accesses to shared memory.
  constexpr int kLoads = CopiesInGroup == 0 ? 63 : min(Groups * CopiesInGroup, 63), kAnyExports = 0x70;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_s_waitcnt(kLoads % 16 | kLoads / 16 << 14 | kAnyExports);
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// Sixteen lanes name, 8 bytes each, a block of 16 lines at 4 depths, or at 8 depths of bytes. Each receives one line.
template <class Element, int Depth, int Words>
struct Cdna4Layout : AmdLayout<Depth, Words, 4> {
  static constexpr bool kReadsTransposed = true;

  template <Side, Order O, class At>
  static INLINE void read_transposed(U<Words>* runs, At at) {
    constexpr int kBlockDepth = 8 / sizeof(Element), kLanesAcross = 16 / kBlockDepth;
    static_assert(O == Order::fragment || sizeof(Element) == 2);
    const unsigned lane = lane_index();
    const unsigned own_k = lane / 16 * (O == Order::sums ? 4 : 2 * kBlockDepth) + lane % 16 / kLanesAcross;
    UNROLL
    for (int block = 0; block < Words / 2; ++block) {
      const int k = O == Order::sums ? 16 * block : (block / 2 * 8 + block % 2) * kBlockDepth;
      const U<2> words = read_block(at(own_k, lane % kLanesAcross * 2, k));
      runs[0][2 * block] = words[0];
      runs[0][2 * block + 1] = words[1];
    }
  }

  // `__restrict` is for the reason that Tile::read_chunk gives.
  static INLINE U<2> read_block(char* __restrict p) {
    if constexpr (sizeof(Element) == 2) {
      return __builtin_bit_cast(U<2>, __builtin_amdgcn_ds_read_tr16_b64_v4i16((IN_SPACE(3) V<short, 4>*)p));
    } else {
      return __builtin_bit_cast(U<2>, __builtin_amdgcn_ds_read_tr8_b64_v2i32((IN_SPACE(3) I<2>*)p));
    }
  }
};
