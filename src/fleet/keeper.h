#pragma once

// A keeper is a small process between a parent and its child. It adopts whatever the child leaves behind, so it can end
// the whole tree, and does so when told to, when the child ends, and when the parent dies.

#include <sched.h>

#include <span>

namespace scoria::inline fleet {

// All is prepared before the fork, since a copy of a process with threads must not allocate.
struct KeeperPlan {
  char** arguments = nullptr;
  char** environment = nullptr;
  const char* directory = "";
  std::span<const cpu_set_t> cpus;
  int output = -1, errors = -1;  // -1 shares the parent's streams and its place at the terminal.
  int socket = -1;
  std::span<const int> held;
  double grace_seconds = 0;
};

// The parent sends an int: a signal for the child, or this.
constexpr int kEndTheTree = -1;

// The keeper sends one of these when the child has started or failed to, and one when the tree is gone.
struct KeeperReport {
  int child = 0, start_error = 0, status = 0;
  bool is_stuck = false;  // Part of the tree has outlived SIGKILL.
};

// For a process that was just forked, with all signals blocked.
[[noreturn]] void keep(const KeeperPlan& plan);

}  // namespace scoria::inline fleet
