#pragma once

// A suite's results, with milabench's formulas. docs/bench.md gives them.

#include <cmath>

#include "interop/milabench/process_record.h"

namespace scoria::milabench {

// What has no value is NaN.
struct BenchResult {
  std::string name, group;
  int64_t failures = 0, processes = 0, gpus = 0;
  double perf = NAN, sem = NAN, deviation = NAN;  // The last two are shares of the first.
  double peak_memory_mb = NAN, score = NAN, weight = 0;

  int64_t truncated = 0, skipped = 0, nan_losses = 0;
  double joules = NAN;                         // Of its GPUs.
  std::map<std::string, double> median_rates;  // By GPU.
  std::string units, other_work;
  WorkloadFacts workload;  // With the highest peak rate of its processes, and the problems of all.

  // "passed", "failed", "truncated", "skipped" or "not run".
  std::string status() const;
  bool is_scored() const { return score > 0; }
  double share_of_peak() const { return workload.peak_rate > 0 ? perf / workload.peak_rate : NAN; }
};

struct Results {
  std::vector<BenchResult> benches;
  std::vector<System> systems;
  std::vector<ProcessRecord> unsound;  // Those that did not pass.
  bool has_suite = false;              // Only then does a bench with no whole process keep its weight in the total.
  std::set<std::string> origins;       // "milabench", or Scoria's with the size. Unknown for a table.
  bool lacks_weighted = false;         // By the selection of a run.

  std::map<std::string, Json> headers;  // By host, of the runs that stored one.

  double failure_rate() const;
  double score() const;
  const BenchResult* find(const std::string& name) const;
};

// Each path is a .data file, a folder with such files at any depth, or one table of the report's columns.
Results read_results(const std::vector<std::string>& paths);
// A suite file's weights replace the recorded ones, and its other enabled benches count as not run.
void apply_suite(const Path& file, Results& results);

// Of one bench's records.
BenchResult result_of(const std::vector<ProcessRecord>& records);

// For read_results.
std::vector<BenchResult> read_result_table(const Path& file);

}  // namespace scoria::milabench
