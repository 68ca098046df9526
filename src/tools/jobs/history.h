#pragma once

// Every run's results, in SQLite: history.sqlite in SCORIA_HOME. It is an aid, so a fault in it is only a warning.

#include <unordered_map>

#include "tools/jobs/result.h"

namespace scoria::jobs {

// Seconds, by job name.
using Times = std::unordered_map<std::string, double>;

// For each job of `source`, the mean of the last three times that it passed or timed out.
Times times_in_history(const Path& source);

// A run that is recorded again, as after resuming, replaces itself.
void record_in_history(const Path& source, const std::string& run_id, const Path& folder,
                       const std::vector<JobResult>& results);

}  // namespace scoria::jobs
