#pragma once

// After a failure, `scoria doctor` examines the job's GPUs under the job's lease.

#include <memory>

#include "fleet/leases.h"

namespace scoria::inline fleet {

// Null if the lease has no GPU, or with a warning if the check cannot start.
std::unique_ptr<Process> start_gpu_check(const Leases& leases, const Slots& slots, const Lease& lease);

// Quarantines those that are sick, and gives the reason. Empty if none is, or if that is unknown, which draws a
// warning. `check` is null if there was none.
std::string quarantine_sick_gpus(const Slots& slots, const Lease& lease, const std::string& job_name,
                                 const ProcessResult& job, const ProcessResult* check);

}  // namespace scoria::inline fleet
