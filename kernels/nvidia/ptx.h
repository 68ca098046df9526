#pragma once

// What all NVIDIA GPUs share.

#include "common/call.h"

#ifdef __CUDA__
// Unless it is told that one workgroup on a multiprocessor will do, ptxas spills a little to make room for another. A
// kernel that states its `waves` has chosen its tiles to fit, so it is told that.
#define KERNEL(name, threads, waves) \
  extern "C" __attribute__((global, launch_bounds(threads, (waves) > 1 ? 1 : 0))) void name KERNEL_PARAMETERS
#define SHARED(Type, name) __attribute__((shared)) Type name
// Static shared memory ends at 48 KB. A kernel may have one larger variable, for which the launch gives it `bytes`:
// the host's KernelSource::shared_bytes.
extern __attribute__((shared, aligned(1024))) char dynamic_shared_memory[];
#define LARGE_SHARED(Type, name, bytes)   \
  static_assert(sizeof(Type) <= (bytes)); \
  Type& name = *reinterpret_cast<Type*>(dynamic_shared_memory)

// Clang has no builtin for this instruction.
#define MMA_SYNC(name, shape, types)                                                    \
  INLINE F<4> mma_sync_##name(U<4> a, U<2> b, F<4> c) {                                 \
    float d0 = c[0], d1 = c[1], d2 = c[2], d3 = c[3];                                   \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." types                        \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3)                               \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));   \
    return {d0, d1, d2, d3};                                                            \
  }
MMA_SYNC(bf16, "m16n8k16", "bf16.bf16")
MMA_SYNC(f16, "m16n8k16", "f16.f16")
MMA_SYNC(tf32, "m16n8k8", "tf32.tf32")
MMA_SYNC(fp8_fp8, "m16n8k32", "e4m3.e4m3")
MMA_SYNC(fp8_bf8, "m16n8k32", "e4m3.e5m2")
MMA_SYNC(bf8_fp8, "m16n8k32", "e5m2.e4m3")
MMA_SYNC(bf8_bf8, "m16n8k32", "e5m2.e5m2")
#endif

constexpr int kWave = 32, kDies = 1, kBankBytes = 128;
constexpr unsigned kAllLanes = 0xffffffff;

INLINE unsigned thread_index() { return __nvvm_read_ptx_sreg_tid_x(); }
INLINE unsigned group_index() { return __nvvm_read_ptx_sreg_ctaid_x(); }
INLINE unsigned lane_index() { return thread_index() % kWave; }
INLINE int uniform(int x) { return x; }
INLINE unsigned wave_index() { return thread_index() / kWave; }

INLINE void barrier() { __syncthreads(); }
INLINE void bare_barrier() { __syncthreads(); }
INLINE void global_barrier() { __syncthreads(); }
INLINE void wave_barrier() { __nvvm_bar_warp_sync(kAllLanes); }
// ptxas makes its own schedule.
INLINE void keep_order() {}
INLINE void await_load(auto) {}
INLINE unsigned anew(unsigned x) { return x; }
template <bool IsUrgent>
INLINE void set_urgent() {}

INLINE bool any_lane(bool x) { return __nvvm_vote_any_sync(kAllLanes, x); }
INLINE unsigned word_of_lane(unsigned x, unsigned lane) {
  return __nvvm_shfl_sync_idx_i32(kAllLanes, x, lane, kWave - 1);
}
INLINE unsigned low_halves(unsigned a, unsigned b) { return __nvvm_prmt(a, b, 0x5410); }
INLINE unsigned high_halves(unsigned a, unsigned b) { return __nvvm_prmt(a, b, 0x7632); }
INLINE unsigned low_bytes(unsigned a, unsigned b) { return __nvvm_prmt(a, b, 0x5140); }
INLINE unsigned high_bytes(unsigned a, unsigned b) { return __nvvm_prmt(a, b, 0x7362); }
INLINE float fast_exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }

// sqrt.rn calls a subroutine for a zero, which half of a ReLU's results are, and its branches keep a vector's lanes
// from overlapping. This is the same Newton step from 1 / sqrt(x), with selects for the cases that it cannot take.
LANES F<N> square_root(F<N> x) {
  return each<N>([&](int l) -> float {
    const bool is_tiny = x[l] < 0x1p-96f;
    const float scaled = is_tiny ? x[l] * 0x1p64f : x[l], inverse = __nvvm_rsqrt_approx_ftz_f(scaled);
    const float guess = scaled * inverse;
    const float root = __builtin_fmaf(__builtin_fmaf(-guess, guess, scaled), 0.5f * inverse, guess);
    return x[l] == 0 || x[l] == kInfinity ? x[l] : is_tiny ? root * 0x1p-32f : root;
  });
}

#ifdef CONVERTS_FLOAT8
// The first argument goes to the high byte.
template <Float8 T>
INLINE unsigned narrow_four(F<4> x) {
  const auto pair = [](float low, float high) INLINED -> unsigned short {
    return kIsSame<T, E4m3> ? __nvvm_ff_to_e4m3x2_rn(high, low) : __nvvm_ff_to_e5m2x2_rn(high, low);
  };
  return __builtin_bit_cast(unsigned, V<unsigned short, 2>{pair(x[0], x[1]), pair(x[2], x[3])});
}
template <Float8 T>
INLINE U<2> four_as_f16(unsigned codes) {
  return each<2>([&](int half) {
    const auto pair = static_cast<short>(codes >> 16 * half);
    if constexpr (kIsSame<T, E4m3>) return __builtin_bit_cast(unsigned, __nvvm_e4m3x2_to_f16x2_rn(pair));
    return __builtin_bit_cast(unsigned, __nvvm_e5m2x2_to_f16x2_rn(pair));
  });
}
template <Float8 T>
INLINE F<4> widen_four(unsigned codes) {
  return convert<float>(__builtin_bit_cast(V<_Float16, 4>, four_as_f16<T>(codes)));
}
#endif
