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
  mfma_16x16x16,
  mfma_16x16x32,
  mfma_16x16x4,
  wmma_gfx11,
  wmma_gfx12,
  wmma_gfx125,
  mma_sync,
};

enum class Format : unsigned char { none, bf16, f16, f32 };

// One lane's part in an instruction. `a` and `b` are its operands, and it reads and writes `result`.
struct Request {
  Instruction instruction;
  Format format;
  const void* a;
  const void* b;
  void* result;
};

struct Machine {
  unsigned thread, group;
  // Returns when the other lanes have come and the instruction is done.
  void (*take_part)(const Request& request);
  // The workgroup's memory for the variable that `site` stands for.
  void* (*shared)(const void* site, unsigned long bytes);
};

}  // namespace emulator
