#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "report/secrets.h"

namespace scoria::jobs {

struct Job {
  std::string name;
  std::vector<std::string> arguments;
  std::map<std::string, std::string> environment;
  Path directory;
  int gpus = 1, retries = 0;
  double timeout = 3600;
  bool is_serial = false, is_unstable = false;
  std::vector<std::string> skip, only;  // Vendors, and patterns of architectures.
  std::string skip_reason;
  std::string skip_marker;  // In the output of a job that has skipped itself.
  std::vector<int> needs;   // Jobs that must pass first.
  std::vector<int> after;   // Jobs that must end first, those among them.
  int line = 0;
  std::map<std::string, std::string> matrix_variables;
  std::string resource_spec;  // For CTest's --resource-spec-file.
  // No job of the user's: it stands for all jobs of a matrix, so that N jobs which need M take N + M links.
  bool is_barrier = false;

  // `vendor` is amd, nvidia or cpu.
  bool runs_on(const std::string& vendor, const std::string& arch) const;

  Secrets secrets() const { return Secrets::all_of(environment).with_flags(arguments); }
};

struct JobList {
  Path source;
  std::vector<Job> jobs;
  std::optional<double> time_limit;  // Of a shard.
  std::vector<Path> code_folders;    // Where the jobs' code lies, besides the folders that they run in.

  std::vector<int> without_barriers(std::vector<int> numbers) const;

  // "jobs.toml:12: job 'name'".
  std::string place_of(const Job& job) const;
  // Refuses a cycle, and names its jobs.
  void check_order() const;
};

// A jobs file or a CTest build folder.
JobList read_jobs(const Path& source);
JobList read_job_file(const Path& file);
JobList read_ctest_folder(const Path& folder);

bool is_skip_rule(const std::string& word);

}  // namespace scoria::jobs
