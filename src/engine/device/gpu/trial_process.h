#pragma once

// Trials run in a child process, since a faulty kernel or library can take its process down.

#include "engine/device/gpu/trial.h"

namespace scoria::gpu {

struct Attempt {
  const Launch* launch;
  const Method* method;
};

struct AttemptResults {
  // Of the first attempts, in order. The rest can be made anew if time ran out, or the last of these crashed or hung.
  std::vector<Verdict> verdicts;
  std::string obstacle;  // Why it stopped short, if neither time nor a method is to blame.
  bool has_opened_gpu = false;
};

// At least one is made, and none begins after `seconds`.
AttemptResults attempt_in_child(const GpuInfo& gpu, const std::vector<Attempt>& attempts, double seconds);
// The same for a GPU that admits one process. A crash or a hang ends this one.
AttemptResults attempt_here(Stream& stream, const std::vector<Attempt>& attempts, double seconds);

// What that child does: `scoria trial FILE`.
void attempt_for_parent(const Path& file);

}  // namespace scoria::gpu
