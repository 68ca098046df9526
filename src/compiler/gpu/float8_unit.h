#pragma once

// NVIDIA's instructions for 8-bit floats need a newer driver than all the others. The kernels that have them are built
// apart, so that only a run in 8-bit floats needs it.

#include "compiler/plan.h"

namespace scoria::gpu {

// Such a kernel's first line.
constexpr std::string_view kNeedsFloat8Ptx = "  // Needs sm_89 and PTX 8.4.\n";

inline bool needs_float8_ptx(const KernelSource& kernel) { return kernel.text.starts_with(kNeedsFloat8Ptx); }
Target with_float8_ptx(Target target);

}  // namespace scoria::gpu
