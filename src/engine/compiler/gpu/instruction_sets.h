#pragma once

// NVIDIA's instructions for 8-bit floats need a newer driver than all the others, and Hopper's own run on no other GPU.
// The kernels that have either are built apart.

#include "engine/compiler/plan.h"

namespace scoria::gpu {

// The target with the compiler's flags for this kernel.
Target target_for(const KernelSource& kernel, Target target);

}  // namespace scoria::gpu
