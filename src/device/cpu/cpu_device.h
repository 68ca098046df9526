#pragma once

#include "device/cpu/simd.h"
#include "device/device.h"

namespace scoria::cpu {

std::unique_ptr<Device> make_device(const Isa& isa, int threads);

}  // namespace scoria::cpu
