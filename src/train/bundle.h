#pragma once

#include "base/files.h"
#include "engine/compiler/plan.h"

namespace scoria::inline train {

// Writes a folder that runs on a machine with no compiler: this program, the libraries and files that it needs, and
// the kernels. A bundle that is already there keeps its kernels.
void write_bundle(const Path& folder, const std::vector<KernelSource>& kernels, const Target& target);

}  // namespace scoria::inline train
