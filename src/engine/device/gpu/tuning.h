#pragma once

#include "engine/device/gpu/gpu_device.h"
#include "engine/device/gpu/methods.h"

namespace scoria::gpu {

struct Choice {
  Method method;
  std::vector<std::string> problems;  // Dropped methods.
  bool is_final = true;               // False if a rival is still to be timed.
};

// For each launch, the fastest method that has passed its trial. Trials go on, however long they take, until every
// launch has such a method; only the search for a faster one is limited in time, and the next run takes it up again.
// `other_kernels` are compiled along with those that this needs.
std::vector<Choice> choose_methods(Stream& stream, const GemmLibraries& libraries,
                                   const std::vector<const Launch*>& launches, std::vector<KernelSource> other_kernels,
                                   const GpuOptions& options);

}  // namespace scoria::gpu
