#pragma once

// What a kernel that is compiled for the host can ask of the emulator. It includes no header, as kernels do not.

namespace emulator {

// Everything that lanes do together.
enum class Instruction : unsigned char {
  barrier,
  wave_barrier,
  first_lane,
  ballot,
  shuffle,
  swap_halves,
  ldmatrix,
  ldmatrix_trans,
  ds_read_tr16,
  ds_read_tr8,
  global_load_tr16,
  global_load_tr8,
  mfma_16x16x16,
  mfma_16x16x32,
  mfma_16x16x4,
  mfma_16x16x8,
  mfma_16x16x128,
  wmma_gfx11,
  wmma_gfx12,
  wmma_gfx12_bytes,
  wmma_gfx125,
  wmma_gfx125_bytes,
  mma_sync,
  mma_sync_bytes,
  mma_sync_words,
  mbarrier_wait,
  wgmma,
  wgmma_commit,
  wgmma_wait,
};

// fp8 is e4m3, and bf8 e5m2. gfx942's own have no infinity, and a NaN in place of negative zero.
enum class Format : unsigned char { none, bf16, f16, f32, tf32, fp8, bf8, fp8_fnuz, bf8_fnuz };

// One lane's part in an instruction. `a` and `b` are its operands, and it reads and writes `result`.
struct Request {
  Instruction instruction;
  Format format_a, format_b;
  const void* a;
  const void* b;
  void* result;
};

// A lane's `a` in a wgmma. Its `b` is its registers of A, which count if A's descriptor is 0.
struct Wgmma {
  float* sums;
  int columns;
  unsigned long a, b;
  bool is_a_k_major, is_b_k_major, adds;
};

struct Machine {
  unsigned thread, group, groups;
  // Returns when the other lanes have come and the instruction is done.
  void (*take_part)(const Request& request);
  // The workgroup's memory for the variable that `site` stands for.
  void* (*shared)(const void* site, unsigned long bytes);
  // That which the launch gave it, of which the kernel needs `bytes`.
  void* (*dynamic_shared)(unsigned long bytes);
  // A thread's asynchronous copies of 16 bytes, or of zeros if `from` is null. One spoils its target at once, and lands
  // only when a wait leaves fewer of the thread's groups unfinished than came after it.
  void (*copy)(void* to, const void* from);
  void (*commit)();
  void (*wait)(unsigned groups);
  // Between floats and the codes of an 8-bit format. One that is too large becomes a NaN.
  unsigned (*narrow)(float x, Format format);
  float (*widen)(const void* codes, long index, Format format);
  // Of sm_90; see hopper.h.
  unsigned (*shared_address)(const void* place);
  void (*set_up_barrier)(const void* barrier, unsigned arrivals);
  void (*arrive)(const void* barrier, unsigned expected_bytes);
  void (*copy_in_bulk)(void* to, const void* from, unsigned bytes, const void* barrier);
  void (*copy_box)(void* to, const void* map, const int* corner, const void* barrier);
};

}  // namespace emulator
