#pragma once

// Starts probes, each in a child with a deadline, and turns what they tell into findings.

#include "fleet/process.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/examination.h"

namespace scoria::inline doctor {

// Adds the GPUs that a runtime has, of vendors for which the kernel lists none, as under a simulator.
void add_unlisted_gpus(Examination& examination, const DoctorOptions& options);

// Levels 1 to `examination.level`, on the chosen subjects. One that fails a probe is spared the rest.
void probe_subjects(Examination& examination, const DoctorOptions& options);

// `scoria probe KIND` on those devices, which is shown no other GPU where that can be arranged.
Command probe_command_for(const std::string& kind, const Subjects& subjects, const Machine& machine);

// Checksummed copies between all ordered pairs. Gives each GPU's rate to its best peer, or nothing for one whose
// copies were not all made.
std::map<const Subject*, double> probe_all_pairs(Examination& examination, const Subjects& gpus,
                                                 double timeout_seconds);

// Every kind of collective, with one rank on each of `ranks`, which get the bus bandwidths.
void probe_all_collectives(Examination& examination, const std::vector<Subject*>& ranks, double timeout_seconds,
                           int64_t memory_mb);

}  // namespace scoria::inline doctor
