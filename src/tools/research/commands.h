#pragma once

// The verbs of `scoria research`.

#include "base/outcome.h"
#include "tasks/text/settings.h"

namespace scoria::research {

struct InitOptions {
  std::string folder, tag, device = "auto", rule = "noise";
  std::string config, metric;  // For a recommendation model.
  text::RunRequest request;
  std::optional<int64_t> threads, slots;
  std::optional<double> deadline;
};
Outcome init(const InitOptions& options);

// For the verbs that use a workspace. Empty values are the current folder's and the protocol's.
struct CampaignOptions {
  std::string folder, data, rule;
  std::optional<int64_t> slots;
};

// After `timeout` these return, and the round goes on.
Outcome try_edit(const CampaignOptions& options, const std::string& description, std::optional<double> timeout);
Outcome wait(const std::string& folder, std::optional<double> timeout);
Outcome stop(const std::string& folder);

struct LoopOptions : CampaignOptions {
  std::string agent;
  std::optional<int64_t> rounds;
  std::optional<double> hours, agent_timeout;
};
Outcome loop(const LoopOptions& options);

Outcome status(const std::string& folder);
// `is_final` first scores the best on the hidden split.
Outcome report(const CampaignOptions& options, bool is_final);

}  // namespace scoria::research
