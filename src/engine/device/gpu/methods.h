#pragma once

#include "engine/device/gpu/gemm.h"

namespace scoria::gpu {

// One way to run a library operation: our kernels, and among them a vendor's GEMM, if any.
struct Method {
  std::string name;
  std::vector<KernelSource> kernels;
  GemmLibrary* library = nullptr;
  int algorithm = 0;
  bool is_worth_timing = true;
};

// The best guess comes first, and the plain one last.
std::vector<Method> methods_for(const Launch& launch, const Target& target, const GemmLibraries& libraries);

// Of a matmul's launch: those that run before a vendor's GEMM, and then those that run after it.
std::vector<KernelSource> kernels_round_library(const Launch& launch);

// What the launch's kernels read their operands and constants from.
std::vector<int64_t> table_of(const Launch& launch);

// The work that queues a launch. Empty if the method's library does not take the operation.
// A `sampling` above 1 runs only every so-manyth workgroup of our kernels.
std::function<void()> bind_method(Stream& stream, const Launch& launch, const Method& method, void* arena,
                                  const void* table, int64_t sampling = 1);

}  // namespace scoria::gpu
