#pragma once

#include <functional>

#include "base/json.h"
#include "fleet/leases.h"

namespace scoria::validate {

// Commands that run in turn on one lease, until one fails. Each prints a JSON object.
struct Task {
  std::string name;
  Path folder;  // Gets a log of each command.
  int devices = 1;
  std::vector<std::vector<std::string>> commands;  // Arguments of scoria.

  std::map<std::string, std::string> environment;
  Path scratch;  // If given, it is removed after each command.
  std::vector<Json> results;
  std::string failure;
  std::string log;  // The end of that of the command which failed.
  double seconds = 0;
  bool is_done = false;
};

// Starts each as soon as enough slots are free, the first that fits first. Calls `changed` when one may have ended.
// After an interrupt, it leaves the rest undone.
void run_tasks(const std::vector<Task*>& tasks, const Slots& slots, double timeout_seconds,
               const std::function<void()>& changed);

}  // namespace scoria::validate
