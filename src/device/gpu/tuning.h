#pragma once

#include <set>

#include "device/gpu/methods.h"

namespace scoria::gpu {

struct Choice {
  Method method;
  // Dropped methods, or that the choice could not be checked.
  std::vector<std::string> problems;
};

// The fastest method that is right, for each launch. What is not yet in the cache is checked and timed in child
// processes, for at most `seconds`. `other_kernels` are compiled along with those that this needs.
std::vector<Choice> choose_methods(Stream& stream, const GemmLibraries& libraries,
                                   const std::vector<const Launch*>& launches, std::vector<KernelSource> other_kernels,
                                   double seconds, const Path& folder);

// Where choices are stored, in SCORIA_HOME.
Path tuning_folder();
// The problems stored there, by the PCI address of the GPU that showed them.
std::map<std::string, std::set<std::string>> stored_problems();

}  // namespace scoria::gpu
