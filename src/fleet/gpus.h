#pragma once

// What the system's files say of its GPUs, with no vendor library. SCORIA_SYSROOT stands for "/".

#include <cstdint>
#include <string>

namespace scoria {

enum class Vendor : uint8_t { amd, nvidia };

const char* name_of(Vendor vendor);

// Whether one is on the PCI bus or known to its kernel driver, usable or not.
bool has_gpu_of(Vendor vendor);

// What keeps this process from such a GPU, with the remedy. Empty if the machine has none or nothing is seen to.
std::string access_obstacle(Vendor vendor);

}  // namespace scoria
