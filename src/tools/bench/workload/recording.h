#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "train/recipe.h"

namespace scoria::bench {

constexpr std::string_view kExposedPrefix = "exposed.";

struct RecordingRequest {
  std::string name;
  std::map<std::string, std::string> hypers;
  bool is_tiny = true;
  DType precision = DType::f32;
  int64_t batch = 0;  // Of one rank. 0: the workload's own.
  int ranks = 1;
  bool evaluates = false;
};

struct SyntheticInput {
  enum class Kind : uint8_t { normal, uniform, ids } kind = Kind::normal;
  Dims shape;         // As the workload gave it. The function's input is at least a matrix, which marks a batch.
  int64_t count = 0;  // Of different ids.

  bool operator==(const SyntheticInput&) const = default;
};

struct Stage {
  std::string function;
  int64_t repeats = 1;
};

// The last stage is "micro_step", and "update" follows it if the workload trains, as TrainingLoop wants them.
struct RecordedWorkload {
  std::vector<Stage> stages;
  std::map<std::string, SyntheticInput> inputs;
  int64_t batch = 0;  // Of one rank. 0 if the workload has none.
  double items = 0;   // Of a step.
  std::string units;
  int64_t trained_parameters = 0;  // By train().
  Program program;
};

RecordedWorkload record_workload(const BuiltRecipe& recipe, const RecordingRequest& request);
// What the child process of that does.
void record_workload_here(const Path& module, const Path& folder);

}  // namespace scoria::bench
