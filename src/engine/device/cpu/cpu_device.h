#pragma once

#include "engine/device/cpu/simd.h"
#include "engine/device/device.h"

namespace scoria::inline device {
class World;
}

namespace scoria::cpu {

// With a `world`, all its ranks load their plans together.
std::unique_ptr<Device> make_device(const Isa& isa, int threads, World* world = nullptr);

}  // namespace scoria::cpu
