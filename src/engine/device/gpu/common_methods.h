#pragma once

// Ranks that repeat a computation, as replicas do in the optimizer, drift apart unless they get the same bits. Timing
// alone would let each choose other kernels.

#include "engine/device/gpu/tuning.h"
#include "engine/device/world.h"

namespace scoria::gpu {

struct OwnMethod {
  std::string name;
  bool has_dropped_any = false;
};
using OwnMethods = std::map<std::string, OwnMethod>;  // By operation.

// The first rank's method stands, unless one that has seen a method fail chose another.
std::map<std::string, std::string> common_methods(const std::vector<OwnMethods>& by_rank);

// All ranks call it together. One that lacks the chosen library keeps its own choice.
void agree_on_methods(World& world, const std::vector<const Launch*>& launches, const Target& target,
                      const GemmLibraries& libraries, std::vector<Choice>& choices);

}  // namespace scoria::gpu
