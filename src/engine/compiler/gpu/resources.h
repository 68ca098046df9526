#pragma once

#include <optional>

#include "engine/compiler/kernel_cache.h"

namespace scoria::gpu {

struct Resources {
  int64_t registers = 0;  // Vector registers of a lane.
  int64_t shared_bytes = 0;
  int64_t spills = 0;         // Registers, vector and scalar.
  int64_t scratch_bytes = 0;  // Of a lane's stack.
  int64_t occupancy = 0;      // Waves that fit one SIMD; on NVIDIA, a quarter of a multiprocessor.
};

// From an AMD code object's notes. For PTX it asks ptxas, and gives nothing where that is not installed.
std::vector<std::optional<Resources>> resources_of(const std::vector<KernelSource>& kernels,
                                                   const CachedKernels& cached, const Architecture& gpu);

}  // namespace scoria::gpu
