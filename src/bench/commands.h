#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/outcome.h"

namespace scoria::bench {

struct ReportOptions {
  std::vector<std::string> runs;
  std::string config, html;
};

struct CompareOptions {
  std::vector<std::string> runs;  // The first is the baseline.
  std::optional<double> fail_below;
};

Outcome report(const ReportOptions& options);
Outcome compare(const CompareOptions& options);

}  // namespace scoria::bench
