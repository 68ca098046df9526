#pragma once

// Stands in for the GPU compilers' builtins, so that the kernels' source compiles for the host unchanged.
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)

#include "machine.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))
// The emulator sets this when it loads the kernels, and refuses them on another target.
EXPORTED { __attribute__((weak, visibility("default"))) emulator::Machine* emulated_machine = nullptr; }
EXPORTED __attribute__((weak)) const char emulated_target[] = EMULATED_TARGET;

#define KERNEL(name, threads, waves)           \
  EXPORTED const int name##_threads = threads; \
  EXPORTED void name KERNEL_PARAMETERS
#define SHARED(Type, name) \
  static char name##_site; \
  Type& name = *static_cast<Type*>(emulated_machine->shared(&name##_site, sizeof(Type)))
#define IN_SPACE(number)
// Loops stay loops, which compiles several times as fast.
#define UNROLL

namespace emulator {

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));
template <int N>
using Words = Vector<int, N>;
template <int N>
using Unsigneds = Vector<unsigned, N>;

template <class Result, class A = int, class B = int>
Result together(Instruction instruction, Result result, A a = {}, B b = {}, Format format = Format::none,
                Format of_b = Format::none) {
  emulated_machine->take_part(
      {instruction, format, of_b == Format::none ? format : of_b, static_cast<void*>(&a), &b, &result});
  return result;
}

// Each selector of `bits` picks one of the eight bytes.
inline unsigned pick_bytes(unsigned low, unsigned high, unsigned selectors, int bits) {
  const unsigned long bytes = (static_cast<unsigned long>(high) << 32) | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= ((bytes >> (8 * ((selectors >> (bits * i)) & 7))) & 0xff) << (8 * i);
  return result;
}

inline unsigned narrow_pair(float low, float high, Format format) {
  return emulated_machine->narrow(low, format) | emulated_machine->narrow(high, format) << 8;
}
inline Vector<float, 2> widen_pair(unsigned codes, Format format) {
  return {emulated_machine->widen(&codes, 0, format), emulated_machine->widen(&codes, 1, format)};
}

}  // namespace emulator

#define MATRIX(name, instruction, format, A, count_a, count_b, sums, ...)                                   \
  inline emulator::Vector<float, sums> name(emulator::Vector<A, count_a> a, emulator::Vector<A, count_b> b, \
                                            emulator::Vector<float, sums> c __VA_OPT__(, ) __VA_ARGS__) {   \
    return emulator::together(emulator::Instruction::instruction, c, a, b, emulator::Format::format);       \
  }
// `define` makes an instruction from the names of its operands' 8-bit formats.
#define FOR_EACH_PAIR(define) define(fp8, fp8) define(fp8, bf8) define(bf8, fp8) define(bf8, bf8)
#define MIXED_MATRIX(name, instruction, format_a, format_b, A, B, sums, ...)                                        \
  inline emulator::Vector<float, sums> name(A a, B b, emulator::Vector<float, sums> c __VA_OPT__(, ) __VA_ARGS__) { \
    return emulator::together(emulator::Instruction::instruction, c, a, b, emulator::Format::format_a,              \
                              emulator::Format::format_b);                                                          \
  }

#ifdef EMULATED_AMD
inline unsigned __builtin_amdgcn_workitem_id_x() { return emulated_machine->thread; }
inline unsigned __builtin_amdgcn_workgroup_id_x() { return emulated_machine->group; }
inline void __builtin_amdgcn_fence(int, const char*, const char* = nullptr) {}
inline void __builtin_amdgcn_sched_barrier(int) {}
inline void __builtin_amdgcn_s_setprio(int) {}
inline void __builtin_amdgcn_s_barrier() { emulator::together(emulator::Instruction::barrier, 0); }
inline void __builtin_amdgcn_wave_barrier() { emulator::together(emulator::Instruction::wave_barrier, 0); }
inline unsigned __builtin_amdgcn_readfirstlane(unsigned x) {
  return emulator::together(emulator::Instruction::first_lane, 0U, x);
}
inline unsigned long __builtin_amdgcn_ballot_w64(bool x) {
  return emulator::together(emulator::Instruction::ballot, 0UL, x);
}
inline unsigned __builtin_amdgcn_ballot_w32(bool x) { return __builtin_amdgcn_ballot_w64(x); }
inline int __builtin_amdgcn_ds_bpermute(int byte, int x) {
  return emulator::together(emulator::Instruction::shuffle, 0, x, byte / 4);
}
inline unsigned __builtin_amdgcn_permlanex16(unsigned, unsigned x, unsigned low, unsigned high, bool, bool) {
  return emulator::together(emulator::Instruction::swap_halves, 0U, x, (static_cast<unsigned long>(high) << 32) | low);
}
inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
  return emulator::pick_bytes(low, high, selectors, 8);
}
inline float __builtin_amdgcn_exp2f(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }

// Each target has only its own.
#define CONVERSIONS(name, format)                                                                           \
  inline int __builtin_amdgcn_cvt_pk_##name##_f32(float low, float high, int old, bool is_high_half) {      \
    const unsigned pair = emulator::narrow_pair(low, high, emulator::Format::format);                       \
    return static_cast<int>(is_high_half ? (old & 0xffff) | pair << 16 : (old & 0xffff0000) | pair);        \
  }                                                                                                         \
  inline emulator::Vector<float, 2> __builtin_amdgcn_cvt_pk_f32_##name(unsigned codes, bool is_high_half) { \
    return emulator::widen_pair(is_high_half ? codes >> 16 : codes, emulator::Format::format);              \
  }
#ifdef __gfx942__
CONVERSIONS(fp8, fp8_fnuz)
CONVERSIONS(bf8, bf8_fnuz)
#elif defined(__gfx950__) || defined(__GFX12__)
CONVERSIONS(fp8, fp8)
CONVERSIONS(bf8, bf8)
#endif
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
MATRIX(__builtin_amdgcn_mfma_f32_16x16x16bf16_1k, mfma_16x16x16, bf16, short, 4, 4, 4, int, int, int)
MATRIX(__builtin_amdgcn_mfma_f32_16x16x16f16, mfma_16x16x16, f16, _Float16, 4, 4, 4, int, int, int)
inline emulator::Vector<float, 4> __builtin_amdgcn_mfma_f32_16x16x4f32(float a, float b, emulator::Vector<float, 4> c,
                                                                       int, int, int) {
  return emulator::together(emulator::Instruction::mfma_16x16x4, c, a, b, emulator::Format::f32);
}
#endif
#ifdef __gfx942__
MATRIX(__builtin_amdgcn_mfma_f32_16x16x8_xf32, mfma_16x16x8, tf32, float, 2, 2, 4, int, int, int)
#define MFMA_OF_BYTES(a, b)                                                                                         \
  MIXED_MATRIX(__builtin_amdgcn_mfma_f32_16x16x32_##a##_##b, mfma_16x16x32, a##_fnuz, b##_fnuz, long, long, 4, int, \
               int, int)
FOR_EACH_PAIR(MFMA_OF_BYTES)
#endif
#ifdef __gfx950__
struct EmulatedBuffer {
  const char* base;
  unsigned long bytes;
};
inline EmulatedBuffer __builtin_amdgcn_make_buffer_rsrc(void* base, short, unsigned long bytes, int) {
  return {static_cast<const char*>(base), bytes};
}
// The scalar offset has no part in the check of the range. Each instruction counts by itself.
inline void __builtin_amdgcn_raw_ptr_buffer_load_lds(EmulatedBuffer buffer, void* of_wave, int bytes, unsigned offset,
                                                     unsigned scalar_offset, int immediate, int) {
  if (bytes != 16 || immediate != 0) __builtin_trap();
  emulated_machine->copy(static_cast<char*>(of_wave) + emulated_machine->thread % 64 * 16,
                         offset + 16UL <= buffer.bytes ? buffer.base + scalar_offset + offset : nullptr);
  emulated_machine->commit();
}
inline void __builtin_amdgcn_s_waitcnt(unsigned counts) { emulated_machine->wait((counts & 15) | (counts >> 14 << 4)); }
inline emulator::Vector<short, 4> __builtin_amdgcn_ds_read_tr16_b64_v4i16(const void* p) {
  return emulator::together(emulator::Instruction::ds_read_tr16, emulator::Vector<short, 4>{}, p);
}
inline emulator::Words<2> __builtin_amdgcn_ds_read_tr8_b64_v2i32(const void* p) {
  return emulator::together(emulator::Instruction::ds_read_tr8, emulator::Words<2>{}, p);
}
inline emulator::Vector<float, 4> __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(emulator::Words<8> a,
                                                                                   emulator::Words<8> b,
                                                                                   emulator::Vector<float, 4> c,
                                                                                   int format_a, int format_b, int,
                                                                                   int scale_a, int, int scale_b) {
  if (format_a > 1 || format_b > 1 || scale_a != 0 || scale_b != 0) __builtin_trap();
  const auto format = [](int number) { return number == 0 ? emulator::Format::fp8 : emulator::Format::bf8; };
  return emulator::together(emulator::Instruction::mfma_16x16x128, c, a, b, format(format_a), format(format_b));
}
MATRIX(__builtin_amdgcn_mfma_f32_16x16x32_bf16, mfma_16x16x32, bf16, __bf16, 8, 8, 4, int, int, int)
MATRIX(__builtin_amdgcn_mfma_f32_16x16x32_f16, mfma_16x16x32, f16, _Float16, 8, 8, 4, int, int, int)
#endif
#ifdef __GFX11__
MATRIX(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32, wmma_gfx11, bf16, short, 16, 16, 8)
MATRIX(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32, wmma_gfx11, f16, _Float16, 16, 16, 8)
#endif
#ifdef __gfx1250__
MATRIX(wmma_gfx125, wmma_gfx125, bf16, __bf16, 16, 16, 8)
MATRIX(wmma_gfx125, wmma_gfx125, f16, _Float16, 16, 16, 8)
#define __builtin_amdgcn_wmma_f32_16x16x32_bf16(negate_a, a, negate_b, b, modifier, c, ...) wmma_gfx125(a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x32_f16 __builtin_amdgcn_wmma_f32_16x16x32_bf16
#define WMMA_OF_BYTES(first, second)                                                                      \
  inline emulator::Vector<float, 8> __builtin_amdgcn_wmma_f32_16x16x64_##first##_##second(                \
      emulator::Words<8> a, emulator::Words<8> b, short, emulator::Vector<float, 8> c, bool, bool) {      \
    return emulator::together(emulator::Instruction::wmma_gfx125_bytes, c, a, b, emulator::Format::first, \
                              emulator::Format::second);                                                  \
  }
FOR_EACH_PAIR(WMMA_OF_BYTES)
#elif defined(__GFX12__)
inline emulator::Vector<short, 8> __builtin_amdgcn_global_load_tr_b128_v8i16(const void* p) {
  return emulator::together(emulator::Instruction::global_load_tr16, emulator::Vector<short, 8>{}, p);
}
inline emulator::Words<2> __builtin_amdgcn_global_load_tr_b64_v2i32(const void* p) {
  return emulator::together(emulator::Instruction::global_load_tr8, emulator::Words<2>{}, p);
}
#define WMMA_OF_BYTES(a, b)                                                                                          \
  MIXED_MATRIX(__builtin_amdgcn_wmma_f32_16x16x16_##a##_##b##_w32_gfx12, wmma_gfx12_bytes, a, b, emulator::Words<2>, \
               emulator::Words<2>, 8)
FOR_EACH_PAIR(WMMA_OF_BYTES)
MATRIX(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12, wmma_gfx12, bf16, short, 8, 8, 8)
MATRIX(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12, wmma_gfx12, f16, _Float16, 8, 8, 8)
#endif

#else
inline unsigned __nvvm_read_ptx_sreg_tid_x() { return emulated_machine->thread; }
inline unsigned __nvvm_read_ptx_sreg_ctaid_x() { return emulated_machine->group; }
inline unsigned __nvvm_read_ptx_sreg_nctaid_x() { return emulated_machine->groups; }
inline void __syncthreads() { emulator::together(emulator::Instruction::barrier, 0); }
inline void __nvvm_bar_warp_sync(unsigned) { emulator::together(emulator::Instruction::wave_barrier, 0); }
inline bool __nvvm_vote_any_sync(unsigned lanes, bool x) {
  return (emulator::together(emulator::Instruction::ballot, 0UL, x) & lanes) != 0;
}
inline int __nvvm_shfl_sync_idx_i32(unsigned, int x, int lane, int) {
  return emulator::together(emulator::Instruction::shuffle, 0, x, lane);
}
inline unsigned __nvvm_prmt(unsigned low, unsigned high, unsigned selectors) {
  return emulator::pick_bytes(low, high, selectors, 4);
}
inline float __nvvm_ex2_approx_ftz_f(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
inline float __nvvm_rsqrt_approx_ftz_f(float x) {
  return 1 / __builtin_sqrtf(__builtin_fabsf(x) < 0x1p-126f ? 0 * x : x);
}
#define LARGE_SHARED(Type, name, bytes)   \
  static_assert(sizeof(Type) <= (bytes)); \
  Type& name = *static_cast<Type*>(emulated_machine->dynamic_shared(sizeof(Type)))
inline emulator::Unsigneds<4> ldmatrix(const void* row) {
  return emulator::together(emulator::Instruction::ldmatrix, emulator::Unsigneds<4>{}, row);
}
inline emulator::Unsigneds<4> ldmatrix_trans(const void* row) {
  return emulator::together(emulator::Instruction::ldmatrix_trans, emulator::Unsigneds<4>{}, row);
}
inline void cp_async(void* to, const void* from, bool writes_zeros) {
  emulated_machine->copy(to, writes_zeros ? nullptr : from);
}
inline void cp_async_commit_group() { emulated_machine->commit(); }
template <int Groups>
void cp_async_wait_group() {
  emulated_machine->wait(Groups);
}
#define CONVERSIONS(name, format)                                                          \
  inline short __nvvm_ff_to_##name##x2_rn(float high, float low) {                         \
    return static_cast<short>(emulator::narrow_pair(low, high, emulator::Format::format)); \
  }                                                                                        \
  inline emulator::Vector<_Float16, 2> __nvvm_##name##x2_to_f16x2_rn(short codes) {        \
    return __builtin_convertvector(emulator::widen_pair(codes, emulator::Format::format),  \
                                   emulator::Vector<_Float16, 2>);                         \
  }
CONVERSIONS(e4m3, fp8)
CONVERSIONS(e5m2, bf8)
MATRIX(mma_sync_bf16, mma_sync, bf16, unsigned, 4, 2, 4)
MATRIX(mma_sync_f16, mma_sync, f16, unsigned, 4, 2, 4)
MATRIX(mma_sync_tf32, mma_sync_words, tf32, unsigned, 4, 2, 4)
#define MMA_OF_BYTES(a, b) \
  MIXED_MATRIX(mma_sync_##a##_##b, mma_sync_bytes, a, b, emulator::Unsigneds<4>, emulator::Unsigneds<2>, 4)
FOR_EACH_PAIR(MMA_OF_BYTES)

// What kernels/nvidia/hopper.h has in assembly.
#define KERNEL_WITH_MAPS(name, threads, count) \
  EXPORTED const int name##_threads = threads; \
  EXPORTED const int name##_maps = count;      \
  EXPORTED void name(char* arena, const long* table, unsigned, unsigned, const TensorMaps<count>& maps)
enum class Bf16 : unsigned short;
inline unsigned shared_address(const void* place) { return emulated_machine->shared_address(place); }
inline bool is_elected() { return emulated_machine->thread % 32 == 0; }
inline void mbarrier_init(const void* at, unsigned arrivals) { emulated_machine->set_up_barrier(at, arrivals); }
inline void mbarrier_arrive(const void* at) { emulated_machine->arrive(at, 0); }
inline void mbarrier_arrive_expecting(const void* at, unsigned bytes) { emulated_machine->arrive(at, bytes); }
inline void mbarrier_wait(const void* at, unsigned parity) {
  emulator::together(emulator::Instruction::mbarrier_wait, 0, at, parity);
}
inline void tma_load(void* to, const void* map, emulator::Words<4> corner, const void* landed) {
  emulated_machine->copy_box(to, map, reinterpret_cast<const int*>(&corner), landed);
}
inline void bulk_load(void* to, const void* from, unsigned bytes, const void* landed) {
  emulated_machine->copy_in_bulk(to, from, bytes, landed);
}
template <int Count>
void lower_registers() {}
template <int Count>
void raise_registers() {}
inline void pin(float&) {}
inline void pin(emulator::Unsigneds<4>&) {}
inline void wgmma_fence() {}
inline void wgmma_commit() { emulator::together(emulator::Instruction::wgmma_commit, 0); }
template <int Groups>
void wgmma_wait() {
  emulator::together(emulator::Instruction::wgmma_wait, 0, Groups);
}
template <class T, auto OfA, auto OfB, int N>
void wgmma(float (&sums)[N], unsigned long a, unsigned long b, bool adds, emulator::Unsigneds<4> held_a = {}) {
  using Major = decltype(OfB);
  emulator::together(emulator::Instruction::wgmma, 0,
                     emulator::Wgmma{sums, 2 * N, a, b, OfA == Major::k, OfB == Major::k, adds}, held_a,
                     __is_same(T, Bf16) ? emulator::Format::bf16 : emulator::Format::f16);
}
template <class T, auto OfB, int N>
void wgmma(float (&sums)[N], emulator::Unsigneds<4> a, unsigned long b, bool adds) {
  wgmma<T, OfB, OfB>(sums, 0, b, adds, a);
}
#endif

// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
