#include "fleet/scheduler.h"

#include <utility>

#include "base/environment.h"
#include "base/interrupts.h"
#include "fleet/gpu_check.h"

namespace scoria::inline fleet {
namespace {

// A child that has the variable adds ten times the cause to its exit status. Unlike a file, that works on a full disk.
constexpr const char* kCauseVariable = "SCORIA_CAUSE_IN_STATUS";
constexpr int kCauseStride = 10;

}  // namespace

int with_cause(int code, Cause cause) {
  return code != 0 && environment_variable(kCauseVariable) ? code + kCauseStride * static_cast<int>(cause) : code;
}

Scheduler::Start Scheduler::try_start(const LeaseRequest& request, int lanes, const std::function<Child()>& make) {
  int used = lanes;
  for (const Running& running : running_) used += running.lanes;
  if (used > slots_.lanes()) return Start::no_lane;
  if (std::optional<Lease> lease = leases_.try_take(request)) {
    start(make(), std::make_shared<Lease>(std::move(*lease)), lanes);
    return Start::started;
  }
  if (!leases_.can_grant(request)) return Start::never;
  is_queued_ = true;
  return Start::queued;
}

std::shared_ptr<const Lease> Scheduler::take(const LeaseRequest& request, const std::function<void()>& meanwhile) {
  std::optional<Lease> lease = leases_.take(request, meanwhile);
  return lease ? std::make_shared<Lease>(std::move(*lease)) : nullptr;
}

void Scheduler::start(Child child, std::shared_ptr<const Lease> lease, int lanes) {
  Running running{std::move(child), std::move(lease), lanes};
  launch(running);
  running_.push_back(std::move(running));
}

void Scheduler::launch(Running& running) {
  Command command = running.child.command;
  leases_.lend(*running.lease, command);
  if (running.child.part) slots_.confine(*running.child.part, command);
  if (running.child.spans_hosts) command.held = std::exchange(command, running.child.command).held;
  if (running.child.is_scoria) command.environment[kCauseVariable] = "1";
  running.ending.reset();
  try {
    running.process = std::make_unique<Process>(command, running.child.timeout);
  } catch (const BadCommand& error) {
    running.process.reset();
    running.ending = {{.errors = error.what()}, 0, {}, /*has_started=*/false};
  }
}

void Scheduler::wait(double most_seconds) {
  if (std::exchange(is_queued_, false)) {
    most_seconds = std::min(most_seconds, leases_.patience());
  } else {
    leases_.leave_queue();
  }
  std::vector<Process*> processes;
  for (const Running& running : running_) {
    if (running.process) processes.push_back(running.process.get());
    if (running.ending && !running.ending->has_started) most_seconds = 0;
  }
  Process::await_any(processes, most_seconds);
  running_.remove_if([&](Running& running) { return interrupt_received() == 0 && has_ended(running); });
}

bool Scheduler::has_ended(Running& running) {
  const Child& child = running.child;
  std::optional<ProcessResult> result = running.process ? running.process->poll() : std::nullopt;
  if (!running.ending) {
    if (!result && child.watch) running.was_ended |= child.watch(*running.process);
    if (!result) return false;
    Ending& ending = running.ending.emplace(*std::exchange(result, std::nullopt), running.process->seconds());
    ending.was_ended = running.was_ended;
    running.process.reset();
    if (interrupt_received() != 0) return false;
    if (const int cause = ending.exit_code / kCauseStride;
        child.is_scoria && cause > 0 && cause <= static_cast<int>(Cause::machine)) {
      ending.cause = static_cast<Cause>(cause);
      ending.exit_code %= kCauseStride;
    }
  }
  Ending& ending = *running.ending;
  const bool is_suspect = !child.examined_as.empty() && ending.has_started && !ending.succeeded() && !ending.was_ended;
  if (is_suspect && !has_been_examined(running, result)) return false;
  for (const int slot : running.lease->slots()) ending.slots.push_back(slots_[slot].name);
  std::optional<Command> next = child.ended(ending);
  if (!next) return true;
  running.child.command = std::move(*next);
  launch(running);
  return false;
}

// A GPU that is being reset fails its check for some seconds.
bool Scheduler::has_been_examined(Running& running, const std::optional<ProcessResult>& check) {
  if (running.process && !check) return false;
  if (check && !check->succeeded() && running.child.reset_seconds > 0 && !running.since_first_check) {
    running.process.reset();
    running.since_first_check.emplace();
    return false;
  }
  if (!check) {
    if (running.since_first_check && running.since_first_check->seconds() < running.child.reset_seconds) return false;
    if (!running.ending->is_stuck) running.process = start_gpu_check(leases_, slots_, *running.lease);
    if (running.process) return false;
  }
  running.ending->gpu_fault = quarantine_sick_gpus(slots_, *running.lease, running.child.examined_as, *running.ending,
                                                   check ? &*check : nullptr);
  return true;
}

void Scheduler::stop() {
  leases_.leave_queue();
  for (const Running& running : running_) {
    if (running.process) running.process->stop();
  }
  for (const Running& running : running_) {
    if (running.process) running.process->wait();
  }
  running_.clear();
}

}  // namespace scoria::inline fleet
