#pragma once

#include <cstdint>
#include <vector>

namespace scoria::inline compiler {

// A cache line; on a GPU, what the vendors' libraries expect of an allocation.
constexpr int64_t kAlignment = 64, kGpuAlignment = 256;

// A buffer that the launches from `first` to `last` need.
struct Lifetime {
  int64_t bytes = 0;
  int64_t first = 0, last = 0;
  int64_t offset = 0;
};

// Sets the offsets, by best fit in launch order, and returns the bytes needed.
int64_t place_buffers(std::vector<Lifetime>& buffers);
// Fails if two buffers that are alive together overlap, or one lies outside `bytes`.
void verify_placement(const std::vector<Lifetime>& buffers, int64_t bytes);

}  // namespace scoria::inline compiler
