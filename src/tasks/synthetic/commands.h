#pragma once

// What `scoria bench workload` does.

#include <optional>
#include <string>
#include <vector>

#include "base/outcome.h"
#include "engine/device/device.h"
#include "train/events.h"

namespace scoria::synthetic {

struct WorkloadOptions {
  std::string name;  // Of a stock workload, or a .cpp file.
  std::string size = "auto", precision = "auto";
  std::vector<std::string> sets;
  std::optional<int64_t> batch;  // Of one rank.
  int64_t seed = 42;
  int ranks = 1;
  bool shards = false, recomputes = false;
  bool needs_native_precision = false, traces = false;
  std::string out;  // A folder for the events and for TensorBoard.
};

struct Duration {
  int64_t observations = 30, warmup = 3;
  std::optional<double> seconds;
};

// Each tells its results as events: "start", each "step", and "end", or else only "skipped".
void measure_workload(const WorkloadOptions& options, const Duration& duration, Device& device, const View& view);
void measure_collectives(const WorkloadOptions& options, const Duration& duration, Device& device, const View& view);

Outcome describe_workload(const WorkloadOptions& options, const Target& target);
// `bytes` is the memory of one device. With `emit`, a GPU's kernels are written there.
Outcome plan_workload(const WorkloadOptions& options, const Target& target, int64_t bytes, const std::string& emit);
// Adds its best guesses, and the kernels that check them, to a bundle.
void bundle_workload(const WorkloadOptions& options, const Target& target, const std::string& folder);

struct EvaluationFiles {
  std::string results, weights, inputs;
};
Outcome evaluate_workload(const WorkloadOptions& options, const EvaluationFiles& files, Device& device);

}  // namespace scoria::synthetic
