#pragma once

// What jobs are expected to take, and the shards that follow from that.

#include "tools/jobs/schedule.h"
#include "tools/jobs/times.h"

namespace scoria::jobs {

class Forecast {
 public:
  // A job with no time counts as the median of the others.
  Forecast(const JobList& list, const Times& times);

  const std::vector<Task>& tasks() const { return tasks_; }
  size_t timed_jobs() const { return timed_jobs_; }
  void count_as_skipped(int job) { tasks_[job].seconds = 0; }
  std::vector<std::vector<int>> shards(int count, int lanes) const;
  // Nothing if no job has a time.
  std::optional<double> seconds_of(const std::vector<int>& members, int lanes) const;

  // What is about to run out of time: jobs by their timeouts, and the members together, called `name`, by `limit`.
  std::vector<std::string> warnings(const std::vector<int>& members, int lanes, std::optional<double> limit,
                                    const std::string& name) const;

 private:
  const JobList& list_;
  std::vector<Task> tasks_;
  std::vector<bool> is_timed_;
  size_t timed_jobs_ = 0;
};

}  // namespace scoria::jobs
