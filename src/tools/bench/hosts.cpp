#include "tools/bench/hosts.h"

#include <fmt/ranges.h>

#include <regex>

#include "base/environment.h"
#include "base/text.h"
#include "data/row_text.h"
#include "fleet/ranks.h"

namespace scoria::bench {

Hosts::Hosts(const std::string& named) : names_(split(named, ',')) {
  if (named.empty()) {
    // In a step, each task has one machine to measure.
    const bool is_batch = !is_launched_rank() && find_program("srun");
    count_ = is_batch ? whole_number<int>(environment_variable("SLURM_JOB_NUM_NODES").value_or("")).value_or(1) : 1;
    return;
  }
  for (const std::string& name : names_) {
    if (!std::regex_match(name, std::regex("[A-Za-z0-9][A-Za-z0-9_.@-]{0,254}")) ||
        std::ranges::count(names_, name) > 1)
      refuse("--hosts: expected different hosts' names between commas, not {}", quoted_excerpt(name));
  }
  if (!find_mpirun()) refuse("--hosts needs Open MPI 5, but there is no mpirun");
  count_ = std::ssize(names_);
}

std::vector<std::string> Hosts::launcher(int64_t machines, int64_t ranks_on_each) const {
  const int64_t ranks = machines * ranks_on_each;
  if (names_.empty())
    return {"srun",
            "--mpi=pmix",
            "--kill-on-bad-exit",
            "--overlap",
            "--cpu-bind=none",
            "--nodes",
            std::to_string(machines),
            "--ntasks",
            std::to_string(ranks),
            "--ntasks-per-node",
            std::to_string(ranks_on_each)};
  std::vector<std::string> places;
  for (const std::string& name : std::span(names_).first(machines))
    places.push_back(fmt::format("{}:{}", name, ranks_on_each));
  std::vector<std::string> words = mpirun_words(find_mpirun().value(), ranks);
  words.insert(words.end(), {"--host", fmt::format("{}", fmt::join(places, ","))});
  return words;
}

}  // namespace scoria::bench
