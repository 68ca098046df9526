#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "engine/compiler/plan.h"

namespace scoria::inline compiler {

// Compiled kernels under scoria_home(). A library holds a batch of them and is named by the digest of its bytes. Each
// kernel has an entry, named by its key, that holds its library's name. Files appear only by renaming, so processes can
// share the cache without a lock.
struct CachedKernel {
  Path library;
  std::string symbol;
};

struct CachedKernels {
  std::vector<CachedKernel> kernels;  // In the order asked for.
  int compiled = 0;
};

// Compiles what is missing or damaged, in at most `jobs` processes.
CachedKernels find_or_compile(const std::vector<KernelSource>& kernels, const Target& target, int jobs);

// A second cache, beside the program, which is only read.
Path bundled_kernels();
// Does as find_or_compile, and then copies the kernels into such a cache, with cubins if it can make them.
void copy_kernels(const std::vector<KernelSource>& kernels, const Target& target, int jobs, const Path& folder);

}  // namespace scoria::inline compiler
