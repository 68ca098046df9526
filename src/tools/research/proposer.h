#pragma once

// Where a loop's ideas come from.

#include <memory>

#include "tools/research/devices.h"

namespace scoria::research {

// Each lane of a loop calls it from its own thread.
class Proposer {
 public:
  virtual ~Proposer() = default;
  // Edits the files in `folder`, which are those of `base`, and gives the idea in words. Nothing ends the lane.
  virtual std::optional<std::string> propose(const Path& folder, const Base& base) = 0;
};

// Changes the defaults of the hyperparameters that declare a range. Refuses if there are none.
std::unique_ptr<Proposer> make_search(Workspace& workspace, const Devices& devices);

struct AgentOptions {
  std::string command;  // For the shell.
  double timeout = 0;
  bool is_open_ended = false;  // The loop has no number of rounds to reach, so it may wait out any fault.
  std::function<bool()> is_over;
};
std::unique_ptr<Proposer> make_agent(Workspace& workspace, AgentOptions options);
// Whether waiting may cure a call of the agent that gave no edit.
bool may_pass(const ProcessResult& result, bool is_open_ended);

// Set for an agent that a loop has called. It names a file for the idea's description.
constexpr const char* kIdeaVariable = "SCORIA_IDEA_FILE";

}  // namespace scoria::research
