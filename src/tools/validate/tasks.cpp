#include "tools/validate/tasks.h"

#include <list>

#include "base/console.h"
#include "base/environment.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "fleet/messages.h"
#include "report/escape.h"

namespace scoria::validate {
namespace {

constexpr size_t kShownLogBytes = 4000;
constexpr double kGraceSeconds = 10;

struct Running {
  Task* task;
  Lease lease;
  std::optional<Process> process;
};

std::string cause_in(const ProcessResult& result) {
  const std::string error = error_in(result.errors);
  return result.timed_out || error.empty() ? result.ending() : one_line(error.substr(0, error.find('\n')));
}

class TaskRunner {
 public:
  TaskRunner(const Slots& slots, double timeout) : slots_(slots), leases_(slots), timeout_(timeout) {}

  void run(std::list<Task*> waiting, const std::function<void()>& changed) {
    while ((!waiting.empty() || !running_.empty()) && interrupt_received() == 0) {
      waiting.remove_if([&](Task* task) { return try_to_start(*task); });
      std::vector<Process*> processes;
      for (Running& entry : running_) processes.push_back(&*entry.process);
      Process::await_any(processes, waiting.empty() ? 1 : leases_.patience());
      running_.remove_if([&](Running& entry) { return has_ended(entry); });
      changed();
    }
  }

 private:
  // Also true if it never can.
  bool try_to_start(Task& task) {
    int free = slots_.lanes();
    for (const Running& entry : running_) free -= entry.task->devices;
    if (task.devices > free) return false;
    const LeaseRequest request{slots_.numbers(), task.devices, "validate " + task.name};
    if (!leases_.can_grant(request)) {
      task.failure = fmt::format("{} of one kind are not to be had, since some are quarantined; see scoria doctor",
                                 count_of(task.devices, "GPU"));
      return task.is_done = true;
    }
    std::optional<Lease> lease = leases_.try_take(request);
    if (!lease) return false;
    make_directories(task.folder);
    start_next(running_.emplace_back(&task, std::move(*lease)));
    return true;
  }

  void start_next(Running& entry) const {
    Command command{.arguments = entry.task->commands[entry.task->results.size()],
                    .environment = entry.task->environment,
                    .grace_seconds = kGraceSeconds};
    command.arguments.insert(command.arguments.begin(), program_path());
    leases_.lend(entry.lease, command);
    entry.process.emplace(command, timeout_);
  }

  bool has_ended(Running& entry) const {
    const std::optional<ProcessResult> result = entry.process->poll();
    if (!result || interrupt_received() != 0) return result.has_value();
    Task& task = *entry.task;
    const size_t number = task.results.size() + 1;
    if (!task.scratch.empty()) std::filesystem::remove_all(task.scratch);
    task.seconds += entry.process->seconds();
    std::string log = "scoria";
    for (const std::string& argument : task.commands[number - 1]) log += " " + shell_word(argument);
    log += "\n" + result->errors + result->output;
    try {
      write_file(task.folder / fmt::format("run-{}.log", number), log, /*durable=*/false);
    } catch (const Error& error) {
      warn("{}", error.what());
    }
    const Json printed = try_parse_json(result->output);
    if (!result->succeeded() || !printed.is_object()) {
      task.failure =
          fmt::format("run {}: {}", number, result->succeeded() ? "it printed no result" : cause_in(*result));
      task.log = log.substr(log.size() - std::min(log.size(), kShownLogBytes));
      return task.is_done = true;
    }
    task.results.push_back(printed);
    task.is_done = number == task.commands.size();
    if (!task.is_done) start_next(entry);
    return task.is_done;
  }

  const Slots& slots_;
  Leases leases_;
  double timeout_;
  std::list<Running> running_;
};

}  // namespace

void run_tasks(const std::vector<Task*>& tasks, const Slots& slots, double timeout_seconds,
               const std::function<void()>& changed) {
  TaskRunner(slots, timeout_seconds).run({tasks.begin(), tasks.end()}, changed);
}

}  // namespace scoria::validate
