#pragma once

#include <functional>
#include <span>
#include <string>

#include "emulator/machine.h"

namespace emulator {

Machine& machine();

// Ends the process, as a real runtime does on a fault in a kernel.
[[noreturn]] void crash(const std::string& cause);

struct Limits {
  int wave;
  unsigned long shared_bytes;
  unsigned long dynamic_bytes;  // The part of those that the launch gives.
};

// Runs `kernel` once for each thread, each on a fiber. A wave runs as far ahead of the others as it can, waves take
// their turns in a changing order, and shared memory starts as NaNs: so a missing barrier shows.
void run_workgroup(const std::function<void()>& kernel, unsigned group, int threads, const Limits& limits);

struct MatrixFaults {
  bool flushes = false;    // fp16 subnormals count as zero.
  bool is_sloppy = false;  // Sums lose their last bits, always alike.
  bool miscounts = false;  // Sums of 1,000 are one too many.
};
// Those of the GPU that is running.
MatrixFaults& matrix_faults();

// For one wave, whose lanes have all asked for the same instruction.
void execute(std::span<const Request* const> lanes);

float from_format(const void* elements, long index, Format format);
// The nearest code of an 8-bit format, or the even one of two.
unsigned to_byte(float x, Format format);

}  // namespace emulator
