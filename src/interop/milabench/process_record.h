#pragma once

// One of milabench's .data files: the events of one process of a bench.

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"

namespace scoria::milabench {

struct System {
  std::string cpu, product;
  int64_t cpus = 0, gpus = 0;
  double memory_mb = 0;

  bool operator==(const System&) const = default;
};

struct GpuSamples {
  std::vector<double> used_mb;  // While it was at work.
  std::vector<double> watts;
};

// What a workload tells of itself.
struct WorkloadFacts {
  std::string precision;
  int64_t batch = 0;
  double peak_rate = 0;  // If the device did nothing but the workload's products, or moved nothing but its bytes.
  std::set<std::string> problems;
};

struct ProcessRecord {
  enum class Ending : uint8_t { passed, failed, skipped, truncated };

  Path file;
  std::string bench, group;
  double weight = 0;                  // 0 if it is disabled.
  std::optional<std::string> device;  // Under the plan per_gpu.
  int64_t gpus = 0;
  std::optional<System> system;
  std::string size;  // Empty unless Scoria ran it.
  bool lacks_weighted = false;
  Json header;
  std::string other_work;
  WorkloadFacts workload;

  Ending ending = Ending::truncated;
  std::string cause;  // Unless it passed.
  bool has_nan_loss = false;
  double seconds = 0;
  std::vector<double> rates;
  std::string units;
  std::map<std::string, GpuSamples> samples;
  std::deque<std::string> last_lines;

  bool counts() const { return ending == Ending::passed || ending == Ending::failed; }
};

// Python writes NaN and Infinity, which become null. What is no JSON even so is discarded.
Json parse_python_json(std::string_view line);

// A line that is no event is passed over, as the last one of a killed process may be.
ProcessRecord read_process_record(const Path& file);

}  // namespace scoria::milabench
