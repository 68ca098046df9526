#pragma once

// Tells whose fault a failure is.

#include <set>

#include "tools/jobs/result.h"

namespace scoria::jobs {

// Sets a failed attempt's signature and key line from its ending and the end of its log. Times, addresses, process
// numbers, temporary paths and the job's `directory` differ from run to run, and are left out of the signature.
void describe_failure(std::string_view log, const Path& directory, Attempt& attempt);

// The signatures of the jobs that failed in another run, by name.
using Baseline = std::map<std::string, std::set<std::string>>;
Baseline baseline_of(const std::vector<JobResult>& results);

// For a job that will not be tried again.
JobResult judged(const Job& job, std::vector<Attempt> attempts, const Baseline& baseline);

}  // namespace scoria::jobs
