#pragma once

#include <string>

#include "fleet/process.h"

namespace scoria {

// Why this machine cannot make network namespaces, for GTEST_SKIP. Empty if it can.
std::string obstacle_to_hosts();

// Runs `command` under mpirun, with `ranks_each` ranks on each of two hosts, named node0 and node1. They are network
// namespaces joined by one virtual cable, which last as long as the job and touch none of the machine's interfaces.
// Ranks on different hosts talk by TCP. They share the file system and the command's environment.
ProcessResult run_on_two_hosts(Command command, int ranks_each = 1, double timeout_seconds = 300);

}  // namespace scoria
