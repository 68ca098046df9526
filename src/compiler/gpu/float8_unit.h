#pragma once

// NVIDIA's instructions for 8-bit floats need a newer driver than all the others. The kernels that have them are built
// apart, so that only a run in 8-bit floats needs it.

#include "compiler/plan.h"

namespace scoria::gpu {

// Whether our kernels multiply 8-bit floats as f16 there, so that only the vendor's library gains from them.
bool widens_float8(const Architecture& gpu);

bool needs_float8_ptx(const KernelSource& kernel, const Target& target);
Target with_float8_ptx(Target target);

}  // namespace scoria::gpu
