#pragma once

#include <string>

#include "base/outcome.h"

namespace scoria {

struct DoctorOptions {
  std::string device = "auto";
  bool runs_self_test = false;
  std::string only, report;
};

// Lists the GPUs and what stands in their way, and runs the self-test if asked to.
Outcome examine(const DoctorOptions& options);

}  // namespace scoria
