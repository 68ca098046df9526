#pragma once

#include "engine/device/gpu/stream.h"

namespace scoria::gpu {

// A buffer in a trial's arena, and the made-up values that it starts with.
struct Region {
  int64_t offset = 0, elements = 0;
  DType dtype = DType::f32;
  int seed = 0;
  int ids = 1;  // Integers stay below this.
};

// As kernels/common/checks.h has and explains them.
enum class Filling : uint8_t { exact, nudged, rough };

struct Comparison {
  int64_t wrong = 0;  // Elements.
  uint32_t checksum = 0;
};

// Runs the kernels of kernels/common/checks.h.
class Probes {
 public:
  explicit Probes(Stream& stream) : stream_(stream), table_(stream.allocate(kEntries * sizeof(int64_t))) {}

  static std::vector<KernelSource> sources();

  // With our own kernel, since HIP's does not run on every simulator.
  void set_bytes(void* memory, unsigned char byte, int64_t bytes);
  void fill(void* arena, const Region& region, Filling filling = Filling::exact);
  // An element may differ by `tolerance` times the sum of its own size and its neighbours' typical size. If
  // `is_sample`, those that still hold their first value at `expected` are left out.
  Comparison compare(void* arena, const Region& actual, int64_t expected, float tolerance, bool is_sample);
  // Of the matrix unit alone.
  double peak_flops(DType precision);

 private:
  static constexpr int kEntries = 8;

  void run(const KernelSource& source, void* arena, const std::vector<int64_t>& entries, int64_t groups);

  Stream& stream_;
  Owned table_;
};

}  // namespace scoria::gpu
