#pragma once

// The notes by which ranks find out which of them is hung, and which have failed.

#include <functional>
#include <map>

#include "base/error.h"
#include "engine/device/mpi/transport.h"

namespace scoria::inline device {

// A wait has timed out. The message names the ranks to blame, and not the one that noticed.
struct Stall : Error {
  explicit Stall(const std::string& message) : Error(ExitStatus::failed, message) {}
};

struct RankFailure {
  ExitStatus status = ExitStatus::failed;
  bool is_stall = false;
  bool came_first = false;  // Its rank had heard of no other.
  std::string message;
};

class RollCall {
 public:
  explicit RollCall(Transport& transport) : transport_(transport) {}

  // Reads the notes that have come. Whoever asks is told that this rank is waiting, and for what.
  void listen(const std::function<bool()>& is_held_by_own_device = {});

  struct Absent {
    std::vector<int> silent, held_by_device;
  };
  // Asks all other ranks, and listens until they have answered or had the time to.
  Absent call(bool is_held_by_own_device);

  // Tells all other ranks, and listens until they have failed too or had the time to.
  void announce(RankFailure own);
  // By rank.
  const std::map<int, RankFailure>& failures() const { return failures_; }

 private:
  void tell_others(const std::string& note);

  Transport& transport_;
  std::map<int, bool> answers_;  // Whether its own device holds that rank.
  std::map<int, RankFailure> failures_;
};

}  // namespace scoria::inline device
