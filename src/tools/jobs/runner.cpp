#include "tools/jobs/runner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <list>

#include "base/error.h"
#include "base/hash.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "fleet/gpu_check.h"
#include "report/escape.h"
#include "report/secrets.h"

namespace scoria::jobs {
namespace {

constexpr uint64_t kExaminedBytes = 1 << 20, kLeastFreeBytes = 64 << 10;

int slots_wanted(const Job& job, const Slots& slots) { return slots.are_gpus() ? job.gpus : std::max(job.gpus, 1); }

// A job that holds its lease: it runs, or its GPUs are being checked.
struct Active {
  int task;
  Lease lease;
  Attempt attempt;
  std::unique_ptr<Process> process;
  std::optional<ProcessResult> ending;  // Of the job, once `process` is the check.
};

class Runner {
 public:
  Runner(const Assignment& assignment, const Slots& slots, Results& results,
         const std::function<void(const JobResult&)>& on_result)
      : work_(assignment),
        slots_(slots),
        results_(results),
        on_result_(on_result),
        leases_(slots),
        backlog_(assignment.tasks) {}

  void run() {
    while (interrupt_received() == 0) {
      const bool is_queueing = start_what_can();
      if (active_.empty() && !backlog_.has_ready()) return;
      std::vector<Process*> processes;
      for (const Active& active : active_) processes.push_back(active.process.get());
      Process::await_any(processes, is_queueing ? leases_.patience() : INFINITY);
      active_.remove_if([&](Active& active) { return advance(active); });
    }
    leases_.leave_queue();
    // How these end says nothing of them, so they have no result, and run again on resuming.
    for (const Active& active : active_) active.process->stop();
    for (const Active& active : active_) {
      active.process->wait();
      mask_log(active);
    }
  }

 private:
  const Job& job_of(int task) const { return work_.list.jobs[work_.members[task]]; }
  int lanes_of(int task) const { return work_.tasks[task].lanes_taken(slots_.lanes()); }

  void mask_log(const Active& active) const {
    const Job& ended = job_of(active.task);
    Secrets::credentials(ended.environment).with_flags(ended.arguments).mask_file(work_.folder / active.attempt.log);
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

  // Gives true if the next job waits for slots that others hold.
  bool start_what_can() {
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
      } else if (lanes_used_ + lanes_of(task) > slots_.lanes()) {
        break;
      } else if (std::optional<Lease> lease = leases_.try_take(request)) {
        backlog_.take_first();
        start(task, std::move(*lease));
      } else if (leases_.can_grant(request)) {
        return true;
      } else {
        backlog_.take_first();
        settle(task, unrunnable(task, "too many GPUs are quarantined; scoria jobs slots says why"));
      }
    }
    leases_.leave_queue();
    return false;
  }

  void start(int task, Lease lease) {
    const Job& job = job_of(task);
    const size_t number = attempts_[task].size() + 1;
    Active active{task,
                  std::move(lease),
                  {.started = unix_time(), .log = fmt::format("logs/{}.{}.log", file_name_for(job.name), number)}};
    for (const int slot : active.lease.slots()) active.attempt.slots.push_back(slots_[slot].name);
    Command command{job.arguments, job.environment, job.directory};
    for (const auto& [name, value] : job.matrix_variables) command.environment[name] = value;
    command.environment["SCORIA_JOB"] = job.name;
    command.environment["SCORIA_ATTEMPT"] = std::to_string(number);
    command.log = work_.folder / active.attempt.log;
    command.grace_seconds = kGraceSeconds;
    leases_.lend(active.lease, command);
    std::error_code ignored;
    std::filesystem::remove(command.log, ignored);
    try {
      if (!job.resource_spec.empty())
        command.arguments.insert(command.arguments.end(), {"--resource-spec-file", resource_file(job)});
      active.process = std::make_unique<Process>(command, job.timeout);
    } catch (const BadCommand& error) {
      active.attempt.ending = "could not start";
      describe_failure(error.what(), directory_of(job), active.attempt);
      return conclude(active);
    } catch (const Error& error) {
      return settle(task, unrunnable(task, error.what()));
    }
    lanes_used_ += lanes_of(task);
    active_.push_back(std::move(active));
  }

  static Path directory_of(const Job& job) {
    return job.directory.empty() ? std::filesystem::current_path() : job.directory;
  }

  // Gives true when it is done with its lease.
  bool advance(Active& active) {
    if (interrupt_received() != 0) return false;
    std::optional<ProcessResult> result = active.process->poll();
    if (!result) return false;
    const Job& job = job_of(active.task);
    const ProcessResult* check = active.ending ? &*result : nullptr;
    if (!active.ending) {
      Attempt& attempt = active.attempt;
      attempt.seconds = active.process->seconds();
      attempt.passed = result->succeeded();
      attempt.timed_out = result->timed_out;
      attempt.ending = result->ending();
      active.ending = result;
      mask_log(active);
      if (!attempt.passed) {
        describe_failure(job.secrets().masked(read_tail(work_.folder / attempt.log, kExaminedBytes)), directory_of(job),
                         attempt);
        active.process = start_gpu_check(leases_, slots_, active.lease);
        if (active.process) return false;
      }
    }
    active.attempt.gpu_fault = one_line(quarantine_sick_gpus(slots_, active.lease, job.name, *active.ending, check));
    lanes_used_ -= lanes_of(active.task);
    conclude(active);
    return true;
  }

  bool is_disk_full() const {
    std::error_code error;
    return std::filesystem::space(work_.folder, error).available < kLeastFreeBytes && !error;
  }

  void conclude(const Active& active) {
    const Job& job = job_of(active.task);
    std::vector<Attempt>& attempts = attempts_[active.task];
    const Attempt& last = attempts.emplace_back(active.attempt);
    if (!last.passed && is_disk_full())
      return settle(active.task, unrunnable(active.task, "the disk that holds its log is full"));
    // A sick GPU costs the job none of its retries.
    const auto own = std::ranges::count(attempts, "", &Attempt::gpu_fault);
    if (!last.passed && (own <= job.retries || !last.gpu_fault.empty())) return backlog_.put_back(active.task);
    const bool has_skipped_itself = last.passed && !job.skip_marker.empty() &&
                                    read_tail(work_.folder / last.log, 4096).find(job.skip_marker) != std::string::npos;
    settle(active.task, has_skipped_itself ? JobResult{job.name, kSkipped, "", "it skipped itself", attempts}
                                           : judged(job, attempts, work_.baseline));
  }

  const Assignment& work_;
  const Slots& slots_;
  Results& results_;
  const std::function<void(const JobResult&)>& on_result_;
  Leases leases_;
  Backlog backlog_;
  std::map<int, std::vector<Attempt>> attempts_;  // So far, by task.
  std::map<int, const JobResult*> obstacles_;     // By barrier.
  std::optional<TemporaryDirectory> resource_files_;
  std::list<Active> active_;
  int lanes_used_ = 0;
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
