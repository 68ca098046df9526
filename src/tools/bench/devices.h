#pragma once

// The GPUs of a run, or the sets of cores that stand for them. Files number them as `slots` does.

#include "base/json.h"
#include "fleet/slots.h"

namespace scoria::bench {

// `device` is auto, cpu, hip or cuda. Refuses a count that the machine lacks.
Slots slots_for(const std::string& device, std::optional<int64_t> count);
// Those that the run uses.
SlotNumbers chosen_slots(const Slots& slots);
// For a workload's --device. It is never auto, which would time the CPU in place of a broken GPU.
std::string device_kind(const Slots& slots);

// In the forms of milabench's `meta` and `gpudata`.
Json describe_system(const Slots& slots, const SlotNumbers& numbers);
Json sample_gpus(const Slots& slots, const SlotNumbers& numbers);

}  // namespace scoria::bench
