#pragma once

// What the candidates from kernels/hopper share.

#include "engine/compiler/plan.h"

namespace scoria::gpu {

constexpr int kWarpgroup = 128;
// A tile's padding between rows in a slab, in elements, and the room for a kernel's barriers.
constexpr int64_t kRowPadding = 8, kBarrierBytes = 1024;

// Whether the TMA can copy from these tensors, and a launch can take the maps of all instances.
bool can_map(std::span<const TensorMap> maps, const Launch& launch);

// A kernel whose workgroups each take many of an instance's `pieces` of work. `maps` are the first instance's.
KernelSource persistent_kernel(std::string_view header, const std::string& body, int64_t pieces, int warpgroups,
                               int64_t shared_bytes, std::span<const TensorMap> maps, const Launch& launch);

}  // namespace scoria::gpu
