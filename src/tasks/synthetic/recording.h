#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "train/recipe.h"

namespace scoria::synthetic {

constexpr std::string_view kExposedPrefix = "exposed.";
constexpr const char* kCountedShare = "counted_share";

struct WorkloadSizes {
  int64_t batch = 0;  // Of one rank. 0: the workload's own.
  int ranks = 1;
  bool evaluates = false;
};

struct SyntheticInput {
  enum class Kind : uint8_t { normal, uniform, ids } kind = Kind::normal;
  Dims shape;
  int64_t count = 0;  // Of different ids.

  bool operator==(const SyntheticInput&) const = default;
};

struct Stage {
  std::string function;
  int64_t repeats = 1;
};

// The last stage is "micro_step", and "update" follows it if the workload trains, as the trainer wants them.
struct RecordedWorkload {
  std::vector<Stage> stages;
  std::map<std::string, SyntheticInput> inputs;
  int64_t batch = 0;  // Of one rank. 0 if the workload has none.
  double items = 0;   // Of a step.
  std::string units;
  int64_t trained_parameters = 0;  // By train().
};

// In the child process.
std::string record_here(ModelRecorder& recorder, const void* definition, std::string_view sizes);

}  // namespace scoria::synthetic
