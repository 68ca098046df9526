#pragma once

#include "tools/validate/results.h"
#include "tools/validate/suite.h"
#include "tools/validate/tasks.h"

namespace scoria::validate {

constexpr size_t kRecSeeds = 3;

// A flavor, with the runs that decide it.
struct Case {
  const Flavor* flavor;
  TestResult result;
  Task *own = nullptr, *baseline = nullptr, *on_cpu = nullptr;
  Task* first_steps = nullptr;  // Of a recipe: the others' steps but for the last.
  bool has_float8 = false;
  std::string checkpoints;  // The folder of the last run that saves.
};

Path gradients_of(const Task& task, size_t run);
// Gives the case its result, and shows that.
void settle(Case& next, const char* status, const std::string& reason);
// Settles a case whose tasks are all done.
void judge(Case& next, const std::string& precision, bool is_on_gpus);

}  // namespace scoria::validate
