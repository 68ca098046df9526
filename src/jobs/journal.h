#pragma once

#include "jobs/result.h"

namespace scoria::jobs {

constexpr int kRunFormat = 1;

// A run's folder, and in it journal.jsonl, which gets each result at once so that a run survives kill -9.
class Journal {
 public:
  // Goes on with an unfinished run of the same `key` if there is one and `may_resume`. Otherwise it replaces the run.
  Journal(const Path& folder, const std::string& key, bool may_resume);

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

// From a run's results.json, its folder, or a folder of such folders, as shards leave.
std::vector<JobResult> read_results(const Path& run);

// A JSON file, however it was saved. Unordered, since a large ordered object takes quadratic time to fill.
nlohmann::json read_json(const Path& file);

}  // namespace scoria::jobs
