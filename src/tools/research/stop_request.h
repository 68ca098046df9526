#pragma once

#include "base/error.h"
#include "fleet/process.h"

namespace scoria::research {

// The user asked for the work to end.
struct Stopped : Error {
  Stopped() : Error(ExitStatus::failed, "it was stopped") {}
};

// A file by which one process asks the one at work to end, and the waits that heed it.
class StopRequest {
 public:
  explicit StopRequest(Path file) : file_(std::move(file)) {}

  void make() const { write_file(file_, "", false); }
  void withdraw() const { std::filesystem::remove(file_); }

  // These throw Stopped once it is made, or after a signal.
  void check() const;
  void pause(double seconds) const;
  ProcessResult wait_for(Process& process) const;

 private:
  Path file_;
};

}  // namespace scoria::research
