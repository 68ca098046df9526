#pragma once

#include "fleet/machine.h"

namespace scoria::inline fleet {

// KFD's readable nodes in their order, and then the cards that have none. Fills in the machine's other facts.
std::vector<Gpu> read_amd_gpus(Machine& machine);

// Usable or not. An MI300A counts as one.
bool has_discrete_amd_gpu();

std::map<std::string, double> amd_readings(const Gpu& gpu);

// The sysfs folders of AMD's GPUs, by PCI address.
const std::map<std::string, Path>& amd_cards();

// "gfx90a" for 9, 0 and 10.
std::string gfx_name(uint64_t major, uint64_t minor, uint64_t step);

}  // namespace scoria::inline fleet
