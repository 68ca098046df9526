#pragma once

// A suite file, with milabench's `include`, `inherits` and `*`. A broken one is refused, with the line.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "report/secrets.h"

namespace scoria::milabench {

struct Bench {
  std::string name, group;
  std::vector<std::string> tags;
  double weight = 0;
  int64_t jobs = 0;  // Each on all GPUs. 0: a process on each GPU.
  int64_t machines = 1;
  int64_t observations = 60, warmup = 3;
  double most_seconds = 600;

  std::string workload;              // A stock one, or a .cpp file. Empty for an outside command.
  std::vector<std::string> command;  // It starts in `folder`.
  std::string folder;
  std::string pattern;  // Its first group is a rate.
  std::vector<std::string> arguments;
  std::map<std::string, std::string> environment;

  std::string other_work;  // How it differs from milabench's bench of its name, if the two cannot be compared.

  Secrets secrets() const { return Secrets::all_of(environment).with_flags(command).with_flags(arguments); }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Bench, name, group, tags, weight, jobs, machines, observations, warmup, most_seconds,
                                   workload, command, folder, pattern, arguments, environment)

// Names, groups or tags. Exclusion prevails, and with nothing selected all is.
struct Selection {
  std::vector<std::string> selected, excluded;
};

struct ChosenBenches {
  std::vector<Bench> benches;  // By group, then by name.
  bool lacks_weighted = false;
};

// Also refuses a word that selects nothing, and a chosen bench whose program is missing.
ChosenBenches choose_benches(const Path& file, const Selection& selection, bool is_tiny);

// By name. A bench for several machines is enabled only where there are several, which shows in its having `started`.
std::map<std::string, double> enabled_weights(const Path& file, const std::set<std::string>& started);
// With only what may hold secrets: the command's words as written, the arguments and the environment.
std::map<std::string, Bench> invocations_in(const Path& file, bool is_tiny);

}  // namespace scoria::milabench
