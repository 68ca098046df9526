#pragma once

// What the verbs of `scoria jobs` do, each in the file of its name.

#include <optional>
#include <string>
#include <vector>

#include "base/outcome.h"

namespace scoria::jobs {

struct SlotOptions {
  std::string device = "auto";
  std::optional<int64_t> slots;
};

struct ListOptions : SlotOptions {
  std::string source, times, times_key;
  std::optional<double> time_limit;
};

struct RunOptions : ListOptions {
  std::string shard, baseline, out;
  std::optional<int64_t> retries;
  bool resumes = false, is_fresh = false;
};
Outcome run(const RunOptions& options);

struct ShardOptions : ListOptions {
  int64_t shards = 0;
  std::string save_times;
};
Outcome shard(const ShardOptions& options);

struct ExecOptions : SlotOptions {
  std::vector<std::string> arguments;
  int64_t gpus = 1;
  std::optional<double> timeout;
};
// Gives the status to exit with.
int exec(const ExecOptions& options);

struct SlotsOptions : SlotOptions {
  std::string release, quarantine, reason;
};
Outcome slots(const SlotsOptions& options);

}  // namespace scoria::jobs
