#pragma once

// Which GPUs a process sees. Each filter numbers from 0 what the one before it has left: the device files, then for AMD
// ROCR_VISIBLE_DEVICES, then HIP_VISIBLE_DEVICES or failing that CUDA_VISIBLE_DEVICES.

#include "fleet/machine.h"
#include "fleet/process.h"

namespace scoria::inline fleet {

// Sorts one vendor's GPUs into the machine's visible and hidden ones, by this process's environment.
void add_visible(Machine& machine, std::vector<Gpu> gpus);

// Makes the command see these GPUs alone, in this order. They are of one vendor.
void show_only(const std::vector<const Gpu*>& gpus, const Machine& machine, Command& command);

}  // namespace scoria::inline fleet
