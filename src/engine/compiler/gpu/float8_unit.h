#pragma once

// NVIDIA's instructions for 8-bit floats need a newer driver than all the others. The kernels that have them are built
// apart, so that only a run in 8-bit floats needs it.

#include "engine/compiler/plan.h"

namespace scoria::gpu {

bool needs_float8_ptx(const KernelSource& kernel, const Target& target);
Target with_float8_ptx(Target target);

}  // namespace scoria::gpu
