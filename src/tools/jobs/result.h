#pragma once

#include "base/json.h"
#include "tools/jobs/job.h"

namespace scoria::jobs {

struct Attempt {
  std::vector<std::string> slots;
  double started = 0, seconds = 0;  // Since 1970, and its length.
  bool passed = false, timed_out = false;
  std::string ending;     // As in "exited with status 3".
  std::string log;        // In the run's folder.
  std::string signature;  // Of a failure: equal if two fail alike, and empty if nothing tells.
  std::string key_line;   // The first that tells of it.
  std::string gpu_fault;  // What the check after it found.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Attempt, slots, started, seconds, passed, timed_out, ending, log, signature,
                                   key_line, gpu_fault)

constexpr const char *kPassed = "passed", *kFailed = "failed", *kSkipped = "skipped";
constexpr const char *kNew = "new", *kFlaky = "flaky", *kBrokenTrunk = "broken-trunk", *kUnstable = "unstable",
                     *kInfrastructure = "infrastructure";

struct JobResult {
  std::string name, status;
  std::string failure_class;  // Empty for a clean pass or a skip.
  std::string reason;
  std::vector<Attempt> attempts;
  std::string blocker_class;  // Of the failure for which it was skipped. It is not stored.

  // Of the last attempt.
  double seconds() const { return attempts.empty() ? 0 : attempts.back().seconds; }
  bool could_not_run() const { return status == kFailed && failure_class == kInfrastructure; }
  bool fails_the_run() const { return could_not_run() || (status == kFailed && failure_class == kNew); }
};

// With the keys of `jobs run --json`.
void to_json(Json& json, const JobResult& result);
void from_json(const Json& json, JobResult& result);

// From a run's results.json, its folder, or a folder of such folders, as shards leave.
std::vector<JobResult> read_results(const Path& run);

}  // namespace scoria::jobs
