#pragma once

// The parts of an examination, each in the file of its name.

#include "tools/doctor/doctor.h"
#include "tools/doctor/examination.h"

namespace scoria::inline doctor {

// Level 0: whether this process can reach the GPUs, and sees those that it should.
void check_setup(Examination& examination, const DoctorOptions& options);
// Level 0: the other variables that the vendors' runtimes read.
void check_variables(Examination& examination, const DoctorOptions& options);
// Level 0: the kernel's settings and log, the disks, and what the self-check has dropped.
void check_host(Examination& examination, const DoctorOptions& options);
// Level 0: sensors, error counters, links and quarantines.
void check_health(Examination& examination);

}  // namespace scoria::inline doctor
