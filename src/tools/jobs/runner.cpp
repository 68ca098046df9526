#include "tools/jobs/runner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <list>

#include "base/error.h"
#include "base/hash.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "fleet/scheduler.h"
#include "report/escape.h"
#include "report/secrets.h"

namespace scoria::jobs {
namespace {

constexpr uint64_t kExaminedBytes = 1 << 20;

int slots_wanted(const Job& job, const Slots& slots) { return slots.are_gpus() ? job.gpus : std::max(job.gpus, 1); }

class Runner {
 public:
  Runner(const Assignment& assignment, const Slots& slots, Results& results,
         const std::function<void(const JobResult&)>& on_result)
      : work_(assignment),
        slots_(slots),
        results_(results),
        on_result_(on_result),
        scheduler_(slots),
        backlog_(assignment.tasks) {}

  void run() {
    while (interrupt_received() == 0) {
      start_what_can();
      if (scheduler_.is_idle() && !backlog_.has_ready()) return;
      scheduler_.wait(INFINITY);
    }
    // These have no result, and run again on resuming.
    scheduler_.stop();
    for (const auto& [task, attempt] : active_) mask_log(task, attempt);
  }

 private:
  const Job& job_of(int task) const { return work_.list.jobs[work_.members[task]]; }
  int lanes_of(int task) const { return work_.tasks[task].lanes_taken(slots_.lanes()); }

  void mask_log(int task, const Attempt& attempt) const {
    const Job& ended = job_of(task);
    Secrets::credentials(ended.environment).with_flags(ended.arguments).mask_file(work_.folder / attempt.log);
  }

  Path resource_file(const Job& job) {
    if (!resource_files_) resource_files_.emplace();
    Path file = std::filesystem::absolute(*resource_files_ / digest(job.resource_spec));
    write_file(file, job.resource_spec, false);
    return file;
  }

  void settle(int task, JobResult result) {
    attempts_.erase(task);
    on_result_(results_[work_.members[task]] = std::move(result));
    backlog_.finish(task);
  }

  JobResult unrunnable(int task, const std::string& reason) {
    return {job_of(task).name, kFailed, kInfrastructure, reason, attempts_[task]};
  }

  // Of the jobs that it needs, the one that did not pass and matters most, or null.
  const JobResult* obstacle_to(const Job& job) {
    const JobResult* worst = nullptr;
    const auto weight = [](const JobResult& result) {
      const std::string& failure = result.status == kFailed ? result.failure_class : result.blocker_class;
      return failure.empty() ? 0 : failure == kUnstable ? 1 : 2;
    };
    for (const int need : job.needs) {
      const Job& needed = work_.list.jobs[need];
      if (needed.is_barrier && !obstacles_.contains(need)) obstacles_.emplace(need, obstacle_to(needed));
      const JobResult* result = needed.is_barrier ? obstacles_.at(need) : &results_.at(need);
      if (result != nullptr && result->status != kPassed && (worst == nullptr || weight(*result) > weight(*worst)))
        worst = result;
    }
    return worst;
  }

  std::optional<JobResult> skip_of(const Job& job, const SlotNumbers& among) {
    if (among.empty())
      return JobResult{job.name, kSkipped, "",
                       job.skip_reason.empty() ? "not for " + slots_[0].arch() : job.skip_reason};
    const JobResult* obstacle = obstacle_to(job);
    if (obstacle == nullptr) return std::nullopt;
    const bool has_failed = obstacle->status == kFailed;
    return JobResult{
        .name = job.name,
        .status = kSkipped,
        .reason = fmt::format("it needs '{}', which {}", obstacle->name, has_failed ? "failed" : "was skipped"),
        .blocker_class = has_failed ? obstacle->failure_class : obstacle->blocker_class};
  }

  void start_what_can() {
    while (backlog_.has_ready() && interrupt_received() == 0) {
      const int task = backlog_.first();
      const Job& job = job_of(task);
      const LeaseRequest request{slots_for(job, slots_), slots_wanted(job, slots_), job.name};
      if (results_.contains(work_.members[task])) {
        backlog_.take_first();
        backlog_.finish(task);
      } else if (std::optional<JobResult> skip = skip_of(job, request.among)) {
        backlog_.take_first();
        settle(task, std::move(*skip));
      } else if (!try_to_start(task, request)) {
        return;
      }
    }
  }

  // False if it must wait.
  bool try_to_start(int task, const LeaseRequest& request) {
    std::string obstacle;
    try {
      const Scheduler::Start start = scheduler_.try_start(request, lanes_of(task), [&] { return child_of(task); });
      if (start == Scheduler::Start::no_lane || start == Scheduler::Start::queued) return false;
      if (start == Scheduler::Start::never) obstacle = "too many GPUs are quarantined; scoria jobs slots says why";
    } catch (const Error& error) {
      active_.erase(task);
      obstacle = error.what();
    }
    backlog_.take_first();
    if (!obstacle.empty()) settle(task, unrunnable(task, obstacle));
    return true;
  }

  Child child_of(int task) {
    const Job& job = job_of(task);
    const size_t number = attempts_[task].size() + 1;
    active_[task] = {.started = unix_time(), .log = fmt::format("logs/{}.{}.log", file_name_for(job.name), number)};
    Command command{job.arguments, job.environment, job.directory};
    for (const auto& [name, value] : job.matrix_variables) command.environment[name] = value;
    command.environment["SCORIA_JOB"] = job.name;
    command.environment["SCORIA_ATTEMPT"] = std::to_string(number);
    command.log = work_.folder / active_[task].log;
    command.grace_seconds = kGraceSeconds;
    std::error_code ignored;
    std::filesystem::remove(command.log, ignored);
    if (!job.resource_spec.empty())
      command.arguments.insert(command.arguments.end(), {"--resource-spec-file", resource_file(job)});
    return {.command = command,
            .timeout = job.timeout,
            .examined_as = job.name,
            .ended = [this, task](const Ending& ending) {
              conclude(task, attempt_of(task, ending));
              return std::nullopt;
            }};
  }

  static Path directory_of(const Job& job) {
    return job.directory.empty() ? std::filesystem::current_path() : job.directory;
  }

  Attempt attempt_of(int task, const Ending& ending) {
    const Job& job = job_of(task);
    Attempt attempt = active_.extract(task).mapped();
    attempt.slots = ending.slots;
    attempt.seconds = ending.seconds;
    attempt.passed = ending.succeeded();
    attempt.timed_out = ending.timed_out;
    attempt.ending = ending.has_started ? ending.ending() : "could not start";
    attempt.gpu_fault = one_line(ending.gpu_fault);
    if (ending.has_started) mask_log(task, attempt);
    if (!attempt.passed)
      describe_failure(ending.has_started ? job.secrets().masked(read_tail(work_.folder / attempt.log, kExaminedBytes))
                                          : ending.errors,
                       directory_of(job), attempt);
    return attempt;
  }

  void conclude(int task, const Attempt& attempt) {
    const Job& job = job_of(task);
    std::vector<Attempt>& attempts = attempts_[task];
    const Attempt& last = attempts.emplace_back(attempt);
    if (!last.passed && is_disk_full(work_.folder))
      return settle(task, unrunnable(task, "the disk that holds its log is full"));
    // A sick GPU costs the job none of its retries.
    const auto own = std::ranges::count(attempts, "", &Attempt::gpu_fault);
    if (!last.passed && (own <= job.retries || !last.gpu_fault.empty())) return backlog_.put_back(task);
    const bool has_skipped_itself = last.passed && !job.skip_marker.empty() &&
                                    read_tail(work_.folder / last.log, 4096).find(job.skip_marker) != std::string::npos;
    settle(task, has_skipped_itself ? JobResult{job.name, kSkipped, "", "it skipped itself", attempts}
                                    : judged(job, attempts, work_.baseline));
  }

  const Assignment& work_;
  const Slots& slots_;
  Results& results_;
  const std::function<void(const JobResult&)>& on_result_;
  Scheduler scheduler_;
  Backlog backlog_;
  std::map<int, std::vector<Attempt>> attempts_;  // So far, by task.
  std::map<int, const JobResult*> obstacles_;     // By barrier.
  std::optional<TemporaryDirectory> resource_files_;
  std::map<int, Attempt> active_;  // By task.
};

}  // namespace

SlotNumbers slots_for(const Job& job, const Slots& slots) {
  SlotNumbers numbers = slots.numbers();
  std::erase_if(numbers, [&](int slot) { return !job.runs_on(slots[slot].vendor(), slots[slot].arch()); });
  return numbers;
}

std::string misfit_of(const Job& job, const Slots& slots) {
  if (job.gpus <= 1) return "";
  std::map<std::string, int> by_arch;
  int most = 0;
  for (const int slot : slots_for(job, slots)) most = std::max(most, ++by_arch[slots[slot].arch()]);
  if (most == 0 || job.gpus <= std::min(most, slots.lanes())) return "";
  if (!slots.are_gpus())
    return fmt::format("this machine has none, and its cores make {}; see --slots", count_of(most, "slot"));
  return job.gpus > most ? fmt::format("this machine has only {} of one kind for it", most)
                         : fmt::format("--slots is {}", slots.lanes());
}

void run_assignment(const Assignment& assignment, const Slots& slots, Results& results,
                    const std::function<void(const JobResult&)>& on_result) {
  Runner(assignment, slots, results, on_result).run();
}

}  // namespace scoria::jobs
