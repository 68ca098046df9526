#pragma once

#include "tools/jobs/result.h"
#include "tools/jobs/sources.h"

namespace scoria::jobs {

constexpr const char* kJournalFile = "journal.jsonl";

// A run's folder, and in it journal.jsonl, which gets each result at once so that a run survives kill -9.
class Journal {
 public:
  // Goes on with an unfinished run of the same `key` and `sources`, if there is one and `may_resume`. Any other run in
  // the folder is kept aside.
  Journal(const Path& folder, const std::string& key, const Sources& sources, bool may_resume);

  // The newest folder under `parent` with such a run.
  static std::optional<Path> find_unfinished(const Path& parent, const std::string& key);

  const std::string& run_id() const { return run_id_; }
  const std::vector<JobResult>& earlier_results() const { return earlier_; }
  void add(const JobResult& result);
  void finish();

 private:
  void append(const Json& line);

  Path file_;
  FileLock lock_;
  std::string run_id_;
  std::vector<JobResult> earlier_;
  bool has_failed_ = false;
};

}  // namespace scoria::jobs
