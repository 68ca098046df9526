#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/outcome.h"

namespace scoria::bench {

struct RunOptions {
  std::string config, out, base, resumed, hosts;
  std::vector<std::string> selected, excluded;  // Each may have several words, between commas.
  std::string size = "auto", device = "auto";
  std::optional<int64_t> gpus, repeats;
  std::optional<double> seconds;
  bool lists = false;
};

struct ReportOptions {
  std::vector<std::string> runs;
  std::string config, html;
};

struct CompareOptions {
  std::vector<std::string> runs;  // The first is the baseline.
  std::optional<double> fail_below;
};

Outcome run(const RunOptions& options);
Outcome report(const ReportOptions& options);
Outcome compare(const CompareOptions& options);

}  // namespace scoria::bench
