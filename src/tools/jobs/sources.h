#pragma once

// The files that a run's verdicts rest on. A run goes on from its earlier results only while they are unchanged.

#include "tools/jobs/job.h"

namespace scoria::jobs {

class Sources {
 public:
  Sources() = default;
  // Those of the jobs' folders, less what git ignores, and those that the commands name by a path.
  Sources(const JobList& list, const std::vector<int>& members);

  std::string stored() const;
  // Why results from the time of `earlier`, as stored() gave it, may no longer hold. Empty if they do.
  std::string change_since(const std::string& earlier) const;

 private:
  std::map<std::string, std::string> stamps_;  // By full path.
  bool is_whole_ = true;
};

}  // namespace scoria::jobs
