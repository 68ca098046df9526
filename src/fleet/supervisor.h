#pragma once

#include <sys/types.h>

#include <list>

#include "base/files.h"
#include "fleet/launcher.h"

namespace scoria::inline fleet {

// A direct line to local ranks. Through mpirun, a signal would kill them within a second, and its banners would mix
// with their messages.
class Supervisor {
 public:
  Supervisor();

  // For kSupervisorVariable.
  const std::string& address() const { return address_; }
  // Takes new ranks in, and hears the others.
  void serve(int most_milliseconds);
  // To each rank once.
  void pass_on(int signal);

  // The highest that a rank has given.
  ExitStatus status() const { return status_; }
  bool is_told_to_end() const { return is_told_to_end_; }
  // The first that went without a verdict.
  std::optional<int> lost_rank() const { return lost_rank_; }

 private:
  struct Line {
    Descriptor socket;
    pid_t process = 0;
    std::optional<int> rank;
    bool has_verdict = false, is_signalled = false;
  };

  void accept_rank();
  // False if the line is closed.
  bool hear(Line& line);

  Descriptor listener_;
  std::string address_;
  std::list<Line> lines_;
  ExitStatus status_ = ExitStatus::passed;
  bool is_told_to_end_ = false;
  std::optional<int> lost_rank_;
};

}  // namespace scoria::inline fleet
