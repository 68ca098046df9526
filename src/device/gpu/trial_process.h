#pragma once

// Trials run in a child process, since a faulty kernel or library can take its process down.

#include "device/gpu/trial.h"

namespace scoria::gpu {

struct Attempt {
  const Launch* launch;
  std::string method;
};

struct AttemptResults {
  std::vector<Verdict> verdicts;  // Of the first attempts, in order.
  bool has_crashed = false;       // In the last of them. The others can be tried in a new process.
  std::string obstacle;           // Why it stopped short, if no method is to blame.
};

// `seconds` is stretched by SCORIA_TIMEOUT_SCALE.
AttemptResults attempt_in_child(const GpuInfo& gpu, const std::vector<Attempt>& attempts, double seconds);

// What that child does: `scoria trial FILE`.
void attempt_in_this_process(const Path& file);

}  // namespace scoria::gpu
