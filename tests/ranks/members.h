#pragma once

#include "base/environment.h"
#include "support/emulation.h"
#include "support/support.h"

namespace scoria {

// A scene of member/main.cpp, as one rank.
inline Command member(const std::string& scene, const std::string& device = "cpu") {
  return {{program_path().parent_path() / "rank_member", scene, device}};
}

// The same on `count` local ranks.
inline Command members(int count, const std::string& scene, const std::string& device = "cpu") {
  Command command = member(scene, device);
  command.arguments.insert(command.arguments.begin() + 1, {"launch", std::to_string(count)});
  return command;
}

// ASan wants its own library first.
inline Environment with_mpi_fault(const std::string& fault) {
  return {{"LD_PRELOAD", program_path().parent_path() / "emulator/libmpi_faults.so"},
          {"MPI_FAULT", fault},
          {"ASAN_OPTIONS", "verify_asan_link_order=0"}};
}

inline ProcessResult run(const Command& command, const Environment& environment = {}) {
  // Open MPI leaves a file behind when a rank fails.
  const TemporaryDirectory scratch;
  return run_process(with(with(command, {{"OMPI_MCA_btl_sm_backing_directory", scratch.path()}}), environment), 120);
}

MATCHER(Passes, "") {
  *result_listener << arg.ending() << ": " << arg.errors;
  return arg.succeeded();
}

}  // namespace scoria
