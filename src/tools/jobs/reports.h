#pragma once

#include "report/secrets.h"
#include "tools/jobs/result.h"

namespace scoria::jobs {

struct RunReport {
  std::string title;
  Path folder;
  Json header;
  std::vector<std::string> slots;
  std::vector<JobResult> results;
  size_t unfinished = 0;  // Jobs that an interrupt left without a result.
  double seconds = 0;
  bool may_skip_all = false;               // As a shard may, if others have the jobs for this machine.
  std::map<std::string, Secrets> secrets;  // Of each job that has a class.

  // How the run left the code unchecked, though no job failed it. Empty if it did not.
  std::string gap() const;
  bool passes() const;
  // "12 passed (1 flaky), 2 failed (1 new, 1 unstable)".
  std::string tally() const;
  Json json() const;
  std::string text() const;
  // results.json, junit.xml, summary.md and timeline.html.
  void write_files() const;
};

}  // namespace scoria::jobs
