#pragma once

// What only sm_90 has. Its matrix unit is driven by a warpgroup of four waves, runs beside them, and reads its operands
// from shared memory. The tensor memory accelerator (TMA) copies tiles there, and counts their bytes on an mbarrier.

#include "nvidia/ampere.h"

// The driver's description of a tensor, and of the box that one copy takes from it.
struct alignas(64) TensorMap {
  char bytes[128];
};
template <int Count>
struct TensorMaps {
  TensorMap each[Count];
};

// A phase ends once the stated number of threads have arrived, and the bytes that they announced have landed.
struct Mbarrier {
  unsigned long state;
};

// Which of a tile's axes the dot product runs along: that which is contiguous, or the other.
enum class Major : unsigned char { k, mn };

#ifdef __CUDA__
// A parameter needs no fence against the TMA's cache of maps, as one in global memory would.
#define KERNEL_WITH_MAPS(name, threads, count)                                          \
  extern "C" __attribute__((global, launch_bounds(threads, 1))) void name(              \
      char* arena, const long* __restrict table, unsigned /*first*/, unsigned /*step*/, \
      __attribute__((grid_constant)) const TensorMaps<count> maps)

// True in one lane. Given a test of the lane's number instead, ptxas wraps each copy in a loop over the lanes.
INLINE bool is_elected() {
  unsigned is = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is));
  return is != 0;
}

INLINE void mbarrier_init(Mbarrier* at, unsigned arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
               :
               : "r"(shared_address(at)), "r"(arrivals)
               : "memory");
}
INLINE void mbarrier_arrive(Mbarrier* at) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" : : "r"(shared_address(at)) : "memory");
}
INLINE void mbarrier_arrive_expecting(Mbarrier* at, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" : : "r"(shared_address(at)), "r"(bytes) : "memory");
}
// Until the phase of this parity has ended. On a new barrier, 1 counts as ended.
INLINE void mbarrier_wait(Mbarrier* at, unsigned parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
               :
               : "r"(shared_address(at)), "r"(parity)
               : "memory");
}

// The box that begins at `corner`. What lies beyond the tensor becomes zeros, and still counts.
INLINE void tma_load(void* to, const TensorMap* map, I<4> corner, Mbarrier* landed) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];"
      :
      : "r"(shared_address(to)), "l"(map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]),
        "r"(shared_address(landed))
      : "memory");
}
INLINE void bulk_load(void* to, const void* from, unsigned bytes, Mbarrier* landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address(to)), "l"((const __attribute__((address_space(1))) void*)from), "r"(bytes),
                 "r"(shared_address(landed))
               : "memory");
}

// A warpgroup gives up registers, or waits for those that another has given up.
template <int Count>
INLINE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Count));
}
template <int Count>
INLINE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Count));
}

INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Groups>
INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Groups) : "memory");
}
// Clang takes wgmma's registers to be read and written at once. This keeps their other uses on their side of a fence or
// a wait.
INLINE void pin(float& x) { asm volatile("" : "+f"(x) : : "memory"); }
INLINE void pin(U<4>& x) {
  UNROLL
  for (int i = 0; i < 4; ++i) {
    unsigned word = x[i];
    asm volatile("" : "+r"(word) : : "memory");
    x[i] = word;
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_OF_64 SUMS_16(0), SUMS_16(16)
#define SUMS_OF_128 SUMS_OF_64, SUMS_16(32), SUMS_16(48)
#define SUMS_OF_256 SUMS_OF_128, SUMS_16(64), SUMS_16(80), SUMS_16(96), SUMS_16(112)
#define TEN(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define NAMES_OF_64 TEN() TEN(1) TEN(2) "%30, %31"
#define NAMES_OF_128 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60, %61, %62, %63"
#define NAMES_BELOW_120 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)
#define NAMES_OF_256 NAMES_BELOW_120 "%120, %121, %122, %123, %124, %125, %126, %127"
#define WGMMA(n, type, operands, ...)                                                                            \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %[adds], 0; wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type \
               "." type " {" NAMES_OF_##n "}, " operands ", %[mn_b]; }"                                          \
               : SUMS_OF_##n                                                                                     \
               : [b] "l"(b), [adds] "r"(unsigned{adds}), [mn_b] "n"(int{OfB == Major::mn}), __VA_ARGS__)
#define WGMMA_OF_WIDTH(n, ...)                                                 \
  if constexpr (2 * N == n && kIsSame<T, Bf16>) WGMMA(n, "bf16", __VA_ARGS__); \
  if constexpr (2 * N == n && kIsSame<T, F16>) WGMMA(n, "f16", __VA_ARGS__);
#define ANY_WGMMA(...)                           \
  static_assert(N == 32 || N == 64 || N == 128); \
  WGMMA_OF_WIDTH(64, __VA_ARGS__) WGMMA_OF_WIDTH(128, __VA_ARGS__) WGMMA_OF_WIDTH(256, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

// sums[64, 2 N] = A[64, 16] B[16, 2 N], plus what they held if it `adds`. Wave w has the rows from 16 w on, and lane l
// there has sums[4 j + 2 h + e] of row l / 4 + 8 h and column 8 j + 2 (l % 4) + e. `a` and `b` are descriptors.
template <class T, Major OfA, Major OfB, int N>
INLINE void wgmma(float (&sums)[N], unsigned long a, unsigned long b, bool adds) {
  ANY_WGMMA("%[a], %[b], p, 1, 1, %[mn_a]", [a] "l"(a), [mn_a] "n"(int{OfA == Major::mn}))
}
// A lies in registers as eight neighbouring sums do, in pairs.
template <class T, Major OfB, int N>
INLINE void wgmma(float (&sums)[N], U<4> a, unsigned long b, bool adds) {
  ANY_WGMMA(
      "{%[a0], %[a1], %[a2], %[a3]}, %[b], p, 1, 1", [a0] "r"(a[0]), [a1] "r"(a[1]), [a2] "r"(a[2]), [a3] "r"(a[3]))
}
#endif

constexpr int kWavesInWarpgroup = 4, kWarpgroup = kWavesInWarpgroup * kWave;

// The shuffle tells ptxas that all lanes agree.
INLINE unsigned uniform_wave_index() { return word_of_lane(wave_index(), 0); }
INLINE unsigned group_count() { return __nvvm_read_ptx_sreg_nctaid_x(); }

template <class T, int N>
INLINE void pin(T (&all)[N]) {
  UNROLL
  for (T& one : all) pin(one);
}
