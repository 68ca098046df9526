#pragma once

#include <cmath>
#include <optional>

#include "base/files.h"
#include "train/distribution.h"

namespace scoria::inline train {

// With neither steps nor seconds, the run lasts as long as its task has data.
struct Budget {
  int64_t steps = 0;
  double seconds = 0;
  int64_t untimed_steps = 0;          // At the start.
  std::optional<int64_t> stop_after;  // Steps in all.
};

struct Saving {
  Path folder;              // Empty: nothing is saved.
  std::string setting;      // That chooses another folder, for messages.
  int64_t every_steps = 0;  // 0: never by steps.
  double every_seconds = INFINITY;
  bool after_first_step = false;
  bool is_async = false;  // Training goes on as soon as the state is copied.
};

// Each path may be empty.
struct Sinks {
  Path events;              // A file of JSON Lines.
  Path tensorboard;         // A folder.
  int64_t trace_every = 0;  // Steps between those whose launches are timed. 0: none are.
  Path traces;              // A folder for each of those. Without one, they are summed up at the end.
  Path gradients;           // Gets those of the first step: a new folder, or one file.
  bool gradients_in_one_file = false;
  Path page;  // A report, for which one step's launches are timed in any case.
};

// Seconds that a rank waits for the others.
struct Timeouts {
  double in_step = 300;
  double between_steps = 300;  // Loading, compiling, scoring and saving may take far longer.
};

// Flags, a job file, a PaddleRec config and a workload's options each become one of these, beside their task's own
// settings. No text is parsed after that.
struct RunSpec {
  Distribution distribution;
  int64_t seed = 42;
  int64_t micro_steps = 1;  // Calls of micro_step in a step.
  Budget budget;
  Saving saving;
  Sinks sinks;
  Timeouts timeouts;
};

// "fp32", "bf16" or "fp16", and back. "auto" is the target's fastest.
const char* name_of_precision(DType operands);
const char* name_of_precision(const Program& program);
DType precision_named(const std::string& name, const Target& target);
// Whether the target has no instructions for such products, and rounds the operands of wider ones.
bool is_emulated(DType operands, const Target& target);

// Refuses a value outside [least, most].
void check_range(const char* flag, std::optional<int64_t> value, int64_t least, int64_t most);

// The values of --set, by name. The last of a name counts.
std::map<std::string, std::string> parse_sets(const std::vector<std::string>& sets);

}  // namespace scoria::inline train
