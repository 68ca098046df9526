#pragma once

// What all AMD GPUs share. No instruction is written as inline assembly, so hazards stay with the compiler, and so do
// all wait counts but those of barrier() and of gfx950's copies.

#include "common/call.h"

#ifdef __HIP__
// gfx125x reaches registers above 255 through a mode, and clang 22 can switch that one instruction too early.
#if defined(__gfx1250__) || defined(__gfx1251__)
#define MOST_REGISTERS amdgpu_num_vgpr(256)
#else
#define MOST_REGISTERS
#endif
// `waves` is the least number that must fit one SIMD, which bounds the registers.
#define KERNEL(name, threads, waves)                                                               \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads), MOST_REGISTERS, \
                            amdgpu_waves_per_eu(waves))) void name KERNEL_PARAMETERS
#define SHARED(Type, name) __attribute__((shared)) Type name
#define IN_SPACE(number) __attribute__((address_space(number)))
#endif
// As in nvidia/ptx.h. Here all of the memory can be static.
#define LARGE_SHARED(Type, name, bytes)   \
  static_assert(sizeof(Type) <= (bytes)); \
  SHARED(Type, name)

// Of one row of all the banks of shared memory.
#ifdef __gfx950__
constexpr int kBankBytes = 256;
#else
constexpr int kBankBytes = 128;
#endif

#ifdef __GFX9__
constexpr int kWave = 64;
INLINE bool any_lane(bool x) { return __builtin_amdgcn_ballot_w64(x) != 0; }
#else
constexpr int kWave = 32;
INLINE bool any_lane(bool x) { return __builtin_amdgcn_ballot_w32(x) != 0; }
#endif

// Workgroups are dealt out in turn to dies, each with its own L2 cache.
#if defined(__gfx942__) || defined(__gfx950__) || defined(__gfx1250__)
constexpr int kDies = 8;
#else
constexpr int kDies = 1;
#endif

INLINE unsigned thread_index() { return __builtin_amdgcn_workitem_id_x(); }
INLINE unsigned group_index() { return __builtin_amdgcn_workgroup_id_x(); }
INLINE unsigned lane_index() { return thread_index() % kWave; }
// For a value that all lanes share.
INLINE int uniform(int x) { return __builtin_amdgcn_readfirstlane(x); }
INLINE unsigned wave_index() { return uniform(thread_index() / kWave); }

// At the head of a loop, clang 22 deletes a fence's wait if nothing is pending on entry, though a write from the last
// iteration may be. It keeps a wait that is asked for by name. The other counters are given their largest values.
#if defined(__HIP__) && defined(__GFX12__)
extern "C" __attribute__((device)) void wait_for_ds_count(short) __asm("llvm.amdgcn.s.wait.dscnt");
#endif
INLINE void await_shared() {
#if defined(__HIP__) && defined(__GFX12__)
  wait_for_ds_count(0);
#elif defined(__HIP__) && defined(__GFX11__)
  __builtin_amdgcn_s_waitcnt(0xfc07);
#elif defined(__HIP__)
  __builtin_amdgcn_s_waitcnt(0xc07f);
#endif
}

// Orders shared memory alone, so loads from global memory stay in flight.
INLINE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  await_shared();
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}
// Not for use in a loop, where clang may delete its wait for stores in the same way.
INLINE void global_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
INLINE void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}
// The wait for the load of x comes here, and not at a use within a loop, where it would also be one for later loads.
INLINE void await_load([[maybe_unused]] auto x) {
#ifdef __HIP__
  // Clang has no register for a vector of one word.
  if constexpr (sizeof(x) == 4) {
    asm volatile("" : : "v"(__builtin_bit_cast(unsigned, x)));
  } else {
    asm volatile("" : : "v"(x));
  }
#endif
}
// The same number, which the compiler takes for a new one. So it cannot hoist what is made of it out of a loop.
INLINE unsigned anew(unsigned x) {
#ifdef __HIP__
  asm volatile("" : "+v"(x));
#endif
  return x;
}
// The compiler moves no instruction across this.
INLINE void keep_order() { __builtin_amdgcn_sched_barrier(0); }
// Only keeps the waves in step: it waits for no access to memory.
INLINE void bare_barrier() {
  keep_order();
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
  keep_order();
}
// Among the waves of a SIMD, an urgent one issues first.
template <bool IsUrgent>
INLINE void set_urgent() {
  __builtin_amdgcn_s_setprio(IsUrgent ? 1 : 0);
}

INLINE unsigned word_of_lane(unsigned x, unsigned lane) { return __builtin_amdgcn_ds_bpermute(lane * 4, x); }
// A word of the low 16 bits of a and then b, or of their high ones.
INLINE unsigned low_halves(unsigned a, unsigned b) { return __builtin_amdgcn_perm(b, a, 0x05040100); }
INLINE unsigned high_halves(unsigned a, unsigned b) { return __builtin_amdgcn_perm(b, a, 0x07060302); }
// The same bytes, taken from a and b in turn.
INLINE unsigned low_bytes(unsigned a, unsigned b) { return __builtin_amdgcn_perm(b, a, 0x05010400); }
INLINE unsigned high_bytes(unsigned a, unsigned b) { return __builtin_amdgcn_perm(b, a, 0x07030602); }
INLINE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
LANES F<N> square_root(F<N> x) { return __builtin_elementwise_sqrt(x); }

#ifdef CONVERTS_FLOAT8
template <Float8 T>
INLINE unsigned narrow_four(F<4> x) {
#define NARROW(name) \
  __builtin_amdgcn_cvt_pk_##name##_f32(x[2], x[3], __builtin_amdgcn_cvt_pk_##name##_f32(x[0], x[1], 0, false), true)
  return kIsSame<T, E4m3> ? NARROW(fp8) : NARROW(bf8);
#undef NARROW
}
template <Float8 T>
INLINE F<4> widen_four(unsigned codes) {
#define WIDEN(is_high) \
  kIsSame<T, E4m3> ? __builtin_amdgcn_cvt_pk_f32_fp8(codes, is_high) : __builtin_amdgcn_cvt_pk_f32_bf8(codes, is_high)
  const F<2> low = WIDEN(false), high = WIDEN(true);
#undef WIDEN
  return {low[0], low[1], high[0], high[1]};
}
#endif

// Lane l holds line l % 16 of both operands, and that column of the result.
template <int Depth, int Words, int Rows>
struct AmdLayout {
  static constexpr int kDepth = Depth, kWords = Words, kRows = Rows, kRowRun = Rows;
  static constexpr int kRowLines = 1, kColumnLines = 1, kGroupStride = 16;
  static constexpr unsigned group(unsigned lane) { return lane / 16; }
  static constexpr unsigned row_line(unsigned lane) { return lane % 16; }
  static constexpr unsigned column_line(unsigned lane) { return lane % 16; }
  static constexpr unsigned first_word(unsigned lane) { return group(lane) * Words; }
  static constexpr unsigned row(unsigned group, unsigned r) { return group * Rows + r; }
};
