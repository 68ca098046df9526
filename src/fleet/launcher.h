#pragma once

// What a rank knows of the launcher that started it.

#include <optional>

#include "base/error.h"

namespace scoria::inline fleet {

struct LaunchedRank {
  int rank = 0, count = 1;
  bool is_slurm_task = false;  // Started by srun, with no mpirun between.
};

// Nothing for a lone process, or for the child of a rank. The first call marks the environment for such children, so it
// must come before any thread or child is started.
const std::optional<LaunchedRank>& launched_rank();

// Refuses under a launcher whose processes cannot be joined, where each would train alone on the same rows.
void require_known_launcher();

// run_local_ranks listens on the abstract socket of this name. A rank sends its number, and gets standard output and
// standard error in return. The last that it sends is a Verdict.
constexpr const char* kSupervisorVariable = "SCORIA_RANKS_SOCKET";

struct Verdict {
  ExitStatus status = ExitStatus::passed;
  bool ends_job = false;  // The other ranks are not to be waited for.
};

// Does nothing under any other launcher.
void connect_to_supervisor();
// False under any other launcher.
bool tell_supervisor(Verdict verdict);

}  // namespace scoria::inline fleet
