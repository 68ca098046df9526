#pragma once

#include <functional>

#include "fleet/slots.h"
#include "tools/jobs/failures.h"
#include "tools/jobs/schedule.h"

namespace scoria::jobs {

// Between SIGTERM and SIGKILL, so that a job can stop its containers or save its work.
constexpr double kGraceSeconds = 5;

// The slots that the job's skip rules leave it.
SlotNumbers slots_for(const Job& job, const Slots& slots);
// Why the job can never have the GPUs that it asks for. Empty if it can, or is skipped here.
std::string misfit_of(const Job& job, const Slots& slots);

struct Assignment {
  const JobList& list;
  std::vector<int> members;  // The jobs to run, ascending.
  std::vector<Task> tasks;   // One for each member.
  Baseline baseline;
  Path folder;
};

// By job number.
using Results = std::map<int, JobResult>;

// Runs the members that have no result yet, until all have one or an interrupt comes.
void run_assignment(const Assignment& assignment, const Slots& slots, Results& results,
                    const std::function<void(const JobResult&)>& on_result);

}  // namespace scoria::jobs
