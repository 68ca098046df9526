#include <array>
#include <cmath>

#include "base/console.h"
#include "base/error.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "fleet/gpu_check.h"
#include "tools/jobs/commands.h"
#include "tools/jobs/runner.h"

namespace scoria::jobs {
namespace {

// As shells and timeout(1) have them.
constexpr int kTimedOut = 124, kSignalled = 128;

ProcessResult wait_or_stop(Process& process) {
  for (; interrupt_received() == 0; Process::await_any(std::array{&process}, INFINITY)) {
    if (std::optional<ProcessResult> result = process.poll()) return std::move(*result);
  }
  process.stop();
  return process.wait();
}

}  // namespace

int exec(const ExecOptions& options) {
  if (options.arguments.empty())
    refuse("there is no command; put it after --, as in scoria jobs exec --gpus 1 -- make test");
  const Slots slots(machine_for_jobs(options.device), options.slots);
  const Job job{.name = options.arguments[0], .gpus = static_cast<int>(options.gpus)};
  if (const std::string misfit = misfit_of(job, slots); !misfit.empty()) refuse("--gpus {}: {}", job.gpus, misfit);
  Leases leases(slots);
  catch_interrupts();
  const std::optional<Lease> lease = leases.take({slots.numbers(), job.gpus, job.name});
  if (!lease) return kSignalled + interrupt_received();
  Command command{.arguments = options.arguments, .shares_streams = true, .grace_seconds = kGraceSeconds};
  leases.lend(*lease, command);
  Process process(command, options.timeout.value_or(INFINITY));
  const ProcessResult result = wait_or_stop(process);
  if (result.timed_out) note("error: {} timed out after {}", job.name, format_duration(process.seconds()));
  if (!result.succeeded() && interrupt_received() == 0) {
    const std::unique_ptr<Process> check = start_gpu_check(leases, slots, *lease);
    const ProcessResult found = check ? wait_or_stop(*check) : ProcessResult();
    quarantine_sick_gpus(slots, *lease, job.name, result, check ? &found : nullptr);
  }
  if (interrupt_received() != 0) return kSignalled + interrupt_received();
  return result.timed_out     ? kTimedOut
         : result.signal != 0 ? kSignalled + result.signal
         : result.is_stuck    ? 1
                              : result.exit_code;
}

}  // namespace scoria::jobs
