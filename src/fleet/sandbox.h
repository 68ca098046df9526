#pragma once

#include <string>
#include <vector>

namespace scoria::inline fleet {

// For Command::unset: every variable but those that say where programs, libraries and headers are.
std::vector<std::string> private_variables();

// From here on this process can compute, load one library, and write to its two streams and to `answer`. Every other
// system call fails, so it can reach no file, socket or other process. It must end by _exit.
void enter_sandbox(int answer);

}  // namespace scoria::inline fleet
