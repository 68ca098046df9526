#pragma once

#include "base/outcome.h"
#include "interop/torchtitan/config.h"

namespace scoria::validate {

struct Options {
  std::string recipe, data;  // With a recipe, each flavor lays that out, and no job file is read.
  std::vector<std::string> sets;
  std::string out, suite = "features", names = "all", excluded, config;
  std::string device = "auto", precision = "fp32", size = "auto";
  int64_t ranks = 8;
  std::optional<double> timeout;
  std::vector<torchtitan::Override> overrides;
};

Outcome list_flavors(const Options& options);
Outcome run_suite(const Options& options);
Outcome merge_results(const std::vector<std::string>& folders, const Path& out);

}  // namespace scoria::validate
