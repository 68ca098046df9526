#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "base/files.h"

namespace scoria {

struct Command {
  std::vector<std::string> arguments;              // The first is the program. No shell reads them.
  std::map<std::string, std::string> environment;  // Added to this process's.
  Path directory;                                  // Empty: the current one.
};

struct ProcessResult {
  int exit_code = -1;  // -1 if a signal ended it.
  int signal = 0;
  bool timed_out = false;
  std::string output;
  std::string errors;

  bool succeeded() const { return exit_code == 0; }
  // "exited with status 3", "was ended by signal 11 (Segmentation fault)" or "timed out".
  std::string ending() const;
};

// A child in its own process group, with its output captured. Destruction kills the group if the child still runs.
class Process {
 public:
  explicit Process(const Command& command);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  void send_signal(int signal) const;
  // Kills the group after `timeout_seconds`, which SCORIA_TIMEOUT_SCALE stretches.
  ProcessResult wait(double timeout_seconds);

 private:
  pid_t id_ = -1;
  int output_ = -1;
  int errors_ = -1;
};

inline ProcessResult run_process(const Command& command, double timeout_seconds) {
  return Process(command).wait(timeout_seconds);
}

}  // namespace scoria
