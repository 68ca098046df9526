#include "tools/validate/tasks.h"

#include <list>

#include "base/console.h"
#include "base/environment.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "fleet/messages.h"
#include "fleet/scheduler.h"
#include "report/escape.h"

namespace scoria::validate {
namespace {

constexpr size_t kShownLogBytes = 4000;
constexpr double kGraceSeconds = 10;

std::string cause_in(const ProcessResult& result) {
  const std::string error = error_in(result.errors);
  return result.timed_out || error.empty() ? result.ending() : one_line(error.substr(0, error.find('\n')));
}

Command next_command(const Task& task) {
  Command command{
      .arguments = task.commands[task.results.size()], .environment = task.environment, .grace_seconds = kGraceSeconds};
  command.arguments.insert(command.arguments.begin(), program_path());
  return command;
}

// Gives true if the task is done.
bool take_result(Task& task, const Ending& ending) {
  const size_t number = task.results.size() + 1;
  if (!task.scratch.empty()) std::filesystem::remove_all(task.scratch);
  task.seconds += ending.seconds;
  std::string log = "scoria";
  for (const std::string& argument : task.commands[number - 1]) log += " " + shell_word(argument);
  log += "\n" + ending.errors + ending.output;
  try {
    write_file(task.folder / fmt::format("run-{}.log", number), log, /*durable=*/false);
  } catch (const Error& error) {
    warn("{}", error.what());
  }
  const Json printed = try_parse_json(ending.output);
  if (!ending.succeeded() || !printed.is_object()) {
    task.failure = fmt::format("run {}: {}", number, ending.succeeded() ? "it printed no result" : cause_in(ending));
    task.log = log.substr(log.size() - std::min(log.size(), kShownLogBytes));
    return true;
  }
  task.results.push_back(printed);
  return number == task.commands.size();
}

// Also true if it never can.
bool try_to_start(Task& task, Scheduler& scheduler, const Slots& slots, double timeout) {
  const auto ended = [&task](const Ending& ending) {
    return (task.is_done = take_result(task, ending)) ? std::nullopt : std::optional(next_command(task));
  };
  const Scheduler::Start start =
      scheduler.try_start({slots.numbers(), task.devices, "validate " + task.name}, task.devices, [&] {
        make_directories(task.folder);
        return Child{.command = next_command(task), .timeout = timeout, .ended = ended};
      });
  if (start != Scheduler::Start::never) return start == Scheduler::Start::started;
  task.failure = fmt::format("{} of one kind are not to be had, since some are quarantined; see scoria doctor",
                             count_of(task.devices, "GPU"));
  return task.is_done = true;
}

}  // namespace

void run_tasks(const std::vector<Task*>& tasks, const Slots& slots, double timeout_seconds,
               const std::function<void()>& changed) {
  Scheduler scheduler(slots);
  for (std::list waiting(tasks.begin(), tasks.end());
       (!waiting.empty() || !scheduler.is_idle()) && interrupt_received() == 0;) {
    waiting.remove_if([&](Task* task) { return try_to_start(*task, scheduler, slots, timeout_seconds); });
    scheduler.wait(INFINITY);
    changed();
  }
  scheduler.stop();
}

}  // namespace scoria::validate
