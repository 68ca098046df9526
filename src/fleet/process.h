#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/host.h"

namespace scoria::inline fleet {

struct Command {
  std::vector<std::string> arguments;              // The first is the program. No shell reads them.
  std::map<std::string, std::string> environment;  // Added to this process's.
  Path directory;                                  // Empty: the current one.
  std::vector<std::string> unset;                  // Taken from this process's environment.
  std::vector<int> cpus;                           // Empty: those of this process.
  Path log;                                        // If given, both streams are appended there, and not captured.
  bool shares_streams = false;                     // Input too, and the terminal.
  double grace_seconds = 0;                        // Between SIGTERM and SIGKILL.
  std::vector<int> held;                           // Descriptors that stay open as long as any of the tree lives.
};

struct ProcessResult {
  int exit_code = -1;  // -1 if a signal ended it.
  int signal = 0;
  bool timed_out = false;
  bool is_stuck = false;  // It cannot be killed, as happens inside a hung driver, and was left behind.
  std::string output;
  std::string errors;

  bool succeeded() const { return exit_code == 0 && !timed_out && !is_stuck; }
  // "exited with status 3", "was ended by signal 11 (Segmentation fault)" or "timed out".
  std::string ending() const;
};

// The program or its folder is missing or unfit. Other failures to start are the machine's.
struct BadCommand : Error {
  explicit BadCommand(const std::string& message) : Error(ExitStatus::failed, message) {}
};

// A child and all that it starts. They end together: with the child, at the deadline, on destruction, or when this
// process dies, however it dies.
class Process {
 public:
  // SCORIA_TIMEOUT_SCALE stretches the timeout.
  Process(const Command& command, double timeout_seconds);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // To the child alone.
  void send_signal(int signal) const;
  // Begins to end the tree.
  void stop() const;
  double seconds() const { return clock_.seconds(); }

  // Never waits. It gives the result once.
  std::optional<ProcessResult> poll();
  ProcessResult wait();
  // Returns when one may have something for poll(), on a signal, or after `most_seconds`.
  static void await_any(std::span<Process* const> processes, double most_seconds);

 private:
  void start_keeper(const Command& command);

  Stopwatch clock_;
  double deadline_;
  pid_t keeper_ = -1, child_ = -1;
  Descriptor socket_, output_, errors_;
  bool has_timed_out_ = false;
};

inline ProcessResult run_process(const Command& command, double timeout_seconds) {
  return Process(command, timeout_seconds).wait();
}

// The results come in the commands' order.
std::vector<ProcessResult> run_processes(const std::vector<Command>& commands, double timeout_seconds,
                                         size_t most_at_once);

}  // namespace scoria::inline fleet
