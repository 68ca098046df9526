#pragma once

// What the system's files say of its GPUs, with no vendor library. SCORIA_SYSROOT stands for "/".

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline fleet {

enum class Vendor : uint8_t { amd, nvidia };

const char* name_of(Vendor vendor);
// The file in /dev that all of a vendor's GPUs share.
const char* control_file(Vendor vendor);

// Their folders in sysfs.
std::vector<Path> pci_gpus_of(Vendor vendor);
// Whether one is on the PCI bus or known to its kernel driver, usable or not.
bool has_gpu_of(Vendor vendor);
// The same, but for the graphics in a processor.
bool has_discrete_gpu_of(Vendor vendor);

// Its number, if it has no name here.
std::string group_name(int64_t number);

// What keeps this process from such a GPU, with the remedy. Empty if the machine has none or nothing is seen to.
std::string access_obstacle(Vendor vendor);

}  // namespace scoria::inline fleet
