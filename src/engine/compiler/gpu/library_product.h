#pragma once

// What our kernels do round a vendor's matmul.

#include <array>
#include <optional>

#include "engine/compiler/plan.h"

namespace scoria::gpu {

struct LibraryProduct {
  MatmulOp op;  // As the library is to see it.
  // Where A and B lie in the launch's scratch, if `before` copies them there.
  std::array<std::optional<int64_t>, 2> copies;
  std::vector<KernelSource> before, after;
  int64_t scratch_bytes = 0;
};

// The launch must be a matmul's.
LibraryProduct library_product(const Launch& launch);

}  // namespace scoria::gpu
