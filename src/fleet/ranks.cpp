#include "fleet/ranks.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

#include "base/console.h"
#include "base/environment.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "fleet/launcher.h"
#include "fleet/leases.h"
#include "fleet/supervisor.h"

namespace scoria::inline fleet {
namespace {

// A shell's, and mpirun's, status for a process that a signal ended is this plus the signal.
constexpr int kSignalled = 128;

// mpirun and Open MPI leave files behind when they are killed, so those go into `scratch`.
Command mpirun_command(const LocalRanks& ranks, const Path& program, const Path& scratch) {
  const std::optional<Path> mpirun = find_mpirun();
  if (!mpirun)
    fail(
        "several ranks need Open MPI 5, but there is no mpirun beside the compiler or on the PATH\n"
        "Build or install Scoria again, or install Open MPI.");
  Command command{mpirun_words(*mpirun, ranks.count)};
  command.arguments.insert(command.arguments.end(),
                           {"--oversubscribe", program.empty() ? program_path().parent_path() / "scoria" : program});
  command.arguments.insert(command.arguments.end(), ranks.arguments.begin(), ranks.arguments.end());
  // Looking for networks and accelerators would take most of the start-up. The user's own settings stand.
  const std::map<std::string, std::string> settings{
      {"OMPI_MCA_pml", "ob1"},
      {"OMPI_MCA_btl", "self,sm"},
      {"OMPI_MCA_osc", "sm"},
      {"OMPI_MCA_coll", "basic,libnbc,self"},
      {"OMPI_MCA_accelerator", "null"},
      {"OMPI_MCA_btl_sm_backing_directory", scratch},
      {"PRTE_MCA_prte_tmpdir_base", scratch},
      {"PMIX_MCA_gds", "hash"},
      {"NCCL_SOCKET_IFNAME", "lo"},
      // UCX is loaded though unused, and takes 0.4 s to hook the memory calls.
      {"UCX_MEM_MMAP_HOOK_MODE", "none"},
      {"UCX_MEM_EVENTS", "no"},
      {"HWLOC_COMPONENTS", "-gl,-opencl,-cuda,-nvml,-rsmi,-levelzero"}};
  for (const auto& [name, value] : settings) {
    if (!environment_variable(name.c_str())) command.environment[name] = value;
  }
  // By a link, since LD_PRELOAD takes no path with a space.
  std::filesystem::create_symlink(module_directory() / "loopback.so", scratch / "loopback.so");
  command.environment["LD_PRELOAD"] =
      fmt::format("{} {}", environment_variable("LD_PRELOAD").value_or(""), (scratch / "loopback.so").string());
  // In an allocation, mpirun would spread the ranks over its nodes. Inside another launch, it would not start.
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    const bool is_setting = name.find("_MCA_") != std::string::npos;
    for (const char* prefix : {"SLURM_", "PBS_", "LSB_", "PMIX_", "OMPI_", "PRTE_"}) {
      if (name.starts_with(prefix) && !is_setting) command.unset.push_back(name);
    }
  }
  return command;
}

// Empty if the ranks run on the CPU, or the kernel lists no GPU.
Machine gpus_to_lease(const LocalRanks& ranks) {
  return environment_variable("SCORIA_SLOTS") ? Machine() : machine_for_jobs(ranks.device);
}

// Returns when the job is over.
ProcessResult supervise(const Command& command, Supervisor& supervisor) {
  Process mpirun(command, INFINITY);
  while (true) {
    std::optional<ProcessResult> result = mpirun.poll();
    supervisor.serve(result ? 0 : 10);
    if (result) return std::move(*result);
    if (interrupt_received() != 0) supervisor.pass_on(interrupt_received());
    if (supervisor.is_told_to_end()) mpirun.stop();
  }
}

// For an ending that no rank has explained.
std::string cause_of(const ProcessResult& mpirun, std::optional<int> lost_rank) {
  if (lost_rank) {
    const ProcessResult rank{mpirun.exit_code, std::max(mpirun.exit_code - kSignalled, 0)};
    return fmt::format("rank {} on {} {}", *lost_rank, host_name(), rank.ending());
  }
  std::vector<std::string> lines = split(mpirun.errors, '\n');
  std::erase_if(lines, [](const std::string& line) { return trimmed(line).empty() || line.starts_with("-----"); });
  return fmt::format("mpirun {}\n{}", mpirun.ending(), fmt::join(lines, "\n"));
}

ExitStatus run_job(Command command) {
  Supervisor supervisor;
  command.environment[kSupervisorVariable] = supervisor.address();
  const ProcessResult result = supervise(command, supervisor);
  if (result.succeeded() || supervisor.status() != ExitStatus::passed) return supervisor.status();
  note("error: {}", interrupt_received() != 0 ? "interrupted" : cause_of(result, supervisor.lost_rank()));
  return ExitStatus::failed;
}

}  // namespace

bool is_launched_rank() { return launched_rank().has_value(); }

std::optional<Path> find_mpirun() {
  const Path own = toolchain_directory() / "bin/mpirun";
  return ::access(own.c_str(), X_OK) == 0 ? own : find_program("mpirun");
}

std::vector<std::string> mpirun_words(const Path& mpirun, int64_t ranks) {
  return {mpirun, "--allow-run-as-root", "--bind-to", "none", "--stdin", "none", "-n", std::to_string(ranks)};
}

void point_mpi_at_toolchain() {
  const Path toolchain = toolchain_directory();
  // In a conda environment, the installer has written the prefix into the libraries.
  std::error_code error;
  if (std::filesystem::exists(toolchain / "conda-meta", error)) return;
  for (const char* variable : {"OPAL_PREFIX", "PMIX_PREFIX"}) ::setenv(variable, toolchain.c_str(), 0);
  // RCCL and NCCL get this libibverbs too. It adds the files' endings itself.
  std::vector<std::string> drivers;
  for (const auto& entry : std::filesystem::directory_iterator(toolchain / "lib/libibverbs", error))
    drivers.push_back(entry.path().string().substr(0, entry.path().string().rfind("-rdmav")));
  if (!drivers.empty()) ::setenv("RDMAV_DRIVERS", fmt::format("{}", fmt::join(drivers, ":")).c_str(), 0);
}

ExitStatus run_local_ranks(const LocalRanks& ranks, const Path& program) {
  if (ranks.count < 1) refuse("the number of ranks must be at least 1, not {}", ranks.count);
  if (ranks.device != "auto" && ranks.device != "cpu" && ranks.device != "hip" && ranks.device != "cuda")
    refuse("--device {}: with several ranks, expected auto, cpu, hip or cuda", ranks.device);
  require_known_launcher();
  catch_interrupts();
  const TemporaryDirectory scratch(::access("/dev/shm", W_OK) == 0 ? "/dev/shm"
                                                                   : std::filesystem::temp_directory_path());
  Command command = mpirun_command(ranks, program, scratch.path());
  Machine machine = gpus_to_lease(ranks);
  if (machine.gpus.empty()) return run_job(command);

  const Slots slots(std::move(machine), std::nullopt);
  if (slots.best_linked(slots.numbers(), ranks.count).empty())
    refuse("{} ranks need as many GPUs of one kind, but this machine has {}\nAsk for fewer, or use --device cpu.",
           ranks.count, count_of(slots.all().size(), "GPU"));
  Leases leases(slots);
  const std::optional<Lease> lease =
      leases.take({slots.numbers(), ranks.count, fmt::format("scoria {}", fmt::join(ranks.arguments, " "))});
  if (!lease) fail("interrupted while waiting for GPUs");
  leases.lend(*lease, command);
  return run_job(command);
}

}  // namespace scoria::inline fleet
