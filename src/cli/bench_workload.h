#pragma once

#include "cli/flags.h"

namespace scoria::cli {

// `bench workload`, and the child process that records for it.
void add_workload_commands(std::vector<CommandEntry>& commands);

}  // namespace scoria::cli
