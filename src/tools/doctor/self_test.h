#pragma once

#include "engine/compiler/plan.h"

namespace scoria::inline doctor {

struct CheckResult {
  std::string name;
  double error = 0, tolerance = 0;                    // The largest relative error against fp64, and the most allowed.
  double gradient_error = 0, gradient_tolerance = 0;  // Of a training, whose `error` is that of its losses.
  double seconds = 0;
  std::vector<std::string> methods;  // "operation: how it ran".
  std::vector<std::string> faults;   // Empty if it passed.
};

std::vector<std::string> self_test_checks();

// Runs one in a child process, so that a crash is a result too. An operation's check forces each of its methods in
// turn; a training uses those that tuning chooses, or the one that SCORIA_GPU_METHOD names.
CheckResult run_check(const std::string& device, const std::string& name, double seconds = 600);
// What that child does: `scoria check DEVICE NAME`.
void check_in_this_process(const std::string& device, const std::string& name);

// All that the checks can need.
std::vector<KernelSource> self_test_kernels(const Target& target);

}  // namespace scoria::inline doctor
