#pragma once

#include "tasks/synthetic/commands.h"
#include "tasks/synthetic/recording.h"
#include "train/planning.h"

namespace scoria::synthetic {

bool is_tiny(const WorkloadOptions& options, const Target& target);

// A workload, built and recorded for a target.
class Setup {
 public:
  Setup(const WorkloadOptions& options, Target target, bool evaluates = false);

  const RecordedWorkload& workload() const { return workload_; }
  const Program& program() const { return program_; }
  // The one that runs: "fp32" where TF32 was allowed and the device lacks it, "fp16, emulated" on a CPU.
  const std::string& precision() const { return precision_; }
  DType operands() const { return recording_.precision; }
  // Why the workload is not to run at this precision, or empty.
  std::string precision_obstacle() const;

  PlannedRun plan(int rank) const;
  // At the largest batch, up to the wanted one, that fits. If none does, the plan is larger than `bytes`. Launched
  // ranks call this together.
  PlannedRun plan_within(int64_t bytes, int rank);
  // Of one rank, before any plan is made.
  int64_t state_bytes() const;

  // How often a step runs each function.
  std::map<std::string, int64_t> repeats() const;
  // Of matrix products, attention and convolutions, on all ranks.
  double flops_of_step(const Plan& plan) const;
  // The items a second if only those took time, at the device's peak. For a workload that counts bytes, the
  // card's published bandwidth. 0 if it is not known.
  double peak_rate(const Plan& plan, Device& device) const;

 private:
  void record();

  WorkloadOptions options_;
  Target target_;
  BuiltRecipe recipe_;
  RecordingOptions recording_;
  WorkloadSizes sizes_;
  std::string precision_;
  RecordedWorkload workload_;
  Program program_;
};

}  // namespace scoria::synthetic
