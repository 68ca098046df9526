#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/outcome.h"

namespace scoria::inline doctor {

struct DoctorOptions {
  std::string device = "auto";
  std::optional<int64_t> level, expected_gpus, memory_mb;
  std::optional<double> duration, timeout;
  double least_disk_gb = 1;
  bool is_strict = false;
  std::string prometheus, kernel_log;
  bool runs_self_test = false;
  std::string only, report;
};

Outcome examine(const DoctorOptions& options);

}  // namespace scoria::inline doctor
