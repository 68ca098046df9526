#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace scoria::inline fleet {

// From the environment alone: started by mpirun or Slurm as one of several. A rank's own children are not.
bool is_launched_rank();

struct LocalRanks {
  int count;
  std::string device = "auto";         // Says what to lease. The ranks learn theirs from `arguments`.
  std::vector<std::string> arguments;  // Of scoria, after the program.
};

// Leases a GPU for each rank, unless there is none, `device` is cpu or this process runs under a lease. Then runs the
// ranks under mpirun, on this process's standard output and error, and passes Ctrl-C and SIGTERM on to them. A status
// other than `passed` has been explained on standard error. An empty `program` is scoria.
ExitStatus run_local_ranks(const LocalRanks& ranks, const Path& program = {});

// The toolchain's, or else the one on the PATH.
std::optional<Path> find_mpirun();
// The start of every command line for it. Scoria places the ranks itself, and they read no input.
std::vector<std::string> mpirun_words(const Path& mpirun, int64_t ranks);
// Before MPI is loaded: tells it where an archive has been unpacked.
void point_mpi_at_toolchain();

}  // namespace scoria::inline fleet
