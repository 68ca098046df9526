#include <algorithm>
#include <numeric>

#include "base/console.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "report/escape.h"
#include "report/header.h"
#include "tools/jobs/commands.h"
#include "tools/jobs/forecast.h"
#include "tools/jobs/journal.h"
#include "tools/jobs/reports.h"
#include "tools/jobs/runner.h"
#include "tools/jobs/times.h"

namespace scoria::jobs {
namespace {

constexpr int kMostShards = 4096;

// Only what the command line says may decide this. History and hardware differ from machine to machine.
std::vector<int> members_of_shard(const JobList& list, const Times& given, const RunOptions& options) {
  const std::vector<std::string> parts = split(options.shard, '/');
  const int number = parts.size() == 2 ? whole_number<int>(parts[0]).value_or(0) : 0;
  const int count = number > 0 ? whole_number<int>(parts[1]).value_or(0) : 0;
  if (number < 1 || number > count || count > kMostShards)
    refuse("--shard {}: expected I/N with I from 1 to N, as in 2/6, and N at most {}", options.shard, kMostShards);
  return Forecast(list, given).shards(count, static_cast<int>(options.slots.value_or(1)))[number - 1];
}

// Equal for two runs if one may go on from the other.
std::string key_of(const Assignment& work) {
  Digest key;
  for (const int member : work.members) {
    const Job& job = work.list.jobs[member];
    key.add(to_text(
        {job.name, job.arguments, job.environment, job.matrix_variables, job.directory.string(), job.gpus, job.needs}));
  }
  // A CI runner keeps its folders, where the next commit must not inherit this one's passes.
  if (const auto git = find_program("git")) {
    const Path source = std::filesystem::absolute(work.list.source);
    key.add(run_process({{*git, "-C", is_directory(source) ? source : source.parent_path(), "rev-parse", "HEAD"}}, 60)
                .output);
  }
  return key.finish();
}

Path folder_for(const RunOptions& options, const std::string& key) {
  if (!options.out.empty()) return options.out;
  if (!options.resumes) return new_run_folder();
  const std::optional<Path> found = Journal::find_unfinished(kRunsFolder, key);
  if (!found) refuse("--resume: there is no unfinished run of these jobs under ./{}; name one with --out", kRunsFolder);
  return *found;
}

// Skips, and jobs that could not run, get another chance.
Results resumed_results(const Assignment& work, const std::vector<int>& jobs, const Journal& journal) {
  std::map<std::string, const JobResult*> by_name;
  for (const JobResult& result : journal.earlier_results()) by_name[result.name] = &result;
  Results results;
  for (const int member : jobs) {
    const Job& job = work.list.jobs[member];
    const auto found = by_name.find(job.name);
    if (found == by_name.end()) continue;
    const JobResult& earlier = *found->second;
    if (earlier.status != kSkipped && !earlier.could_not_run() && !earlier.attempts.empty())
      results[member] = judged(job, earlier.attempts, work.baseline);
  }
  if (!results.empty())
    note("resuming {}: {} of {} are done; --fresh starts again", work.folder.string(), results.size(),
         count_of(jobs.size(), "job"));
  return results;
}

bool others_can_run(const Assignment& work, const Slots& slots) {
  for (int number = 0; number < std::ssize(work.list.jobs); ++number) {
    const Job& job = work.list.jobs[number];
    if (!job.is_barrier && !std::ranges::binary_search(work.members, number) && !slots_for(job, slots).empty())
      return true;
  }
  return false;
}

void tell_result(const JobResult& result, size_t done, size_t all) {
  note("[{}/{}] {}{} {} ({})", done, all, result.status,
       result.failure_class.empty() ? "" : ", " + result.failure_class + ":", one_line(result.name),
       result.attempts.empty() ? one_line(result.reason) : format_duration(result.seconds()));
}

}  // namespace

Outcome run(const RunOptions& options) {
  if (options.resumes && options.is_fresh) refuse("--resume and --fresh contradict each other");
  JobList list = read_jobs(options.source);
  for (Job& job : list.jobs) job.retries = static_cast<int>(options.retries.value_or(job.retries));
  const Times given = options.times.empty() ? Times() : read_times(options.times, options.times_key);
  Assignment work{list, std::vector<int>(list.jobs.size())};
  std::iota(work.members.begin(), work.members.end(), 0);
  if (!options.shard.empty()) work.members = members_of_shard(list, given, options);
  if (!options.baseline.empty()) work.baseline = baseline_of(read_results(options.baseline));
  const Slots slots(machine_for_jobs(options.device), options.slots);
  for (const int member : work.members) {
    const Job& job = list.jobs[member];
    if (const std::string misfit = misfit_of(job, slots); !misfit.empty())
      refuse("{} asks for {} GPUs, but {}", list.place_of(job), job.gpus, misfit);
  }

  Forecast forecast(list, options.times.empty() ? times_in_history(list.source) : given);
  for (const int member : work.members) {
    if (slots_for(list.jobs[member], slots).empty()) forecast.count_as_skipped(member);
  }
  if (!options.times.empty() && forecast.timed_jobs() == 0) warn("{} has a time for none of these jobs", options.times);
  const std::string part = options.shard.empty() ? "the run" : "shard " + options.shard;
  for (const std::string& warning :
       forecast.warnings(work.members, slots.lanes(), options.time_limit ? options.time_limit : list.time_limit, part))
    warn("{}", warning);
  work.tasks = tasks_among(forecast.tasks(), work.members);

  const std::string key = key_of(work);
  work.folder = folder_for(options, key);
  const std::vector<int> jobs = list.without_barriers(work.members);
  Journal journal(work.folder, key, Sources(list, jobs), !options.is_fresh);
  Results results = resumed_results(work, jobs, journal);
  note("{} on {}", count_of(jobs.size() - results.size(), "job"),
       count_of(slots.lanes(), slots.are_gpus() ? "GPU" : "CPU slot"));
  catch_interrupts();
  const Stopwatch clock;
  run_assignment(work, slots, results, [&](const JobResult& result) {
    journal.add(result);
    tell_result(result, results.size(), jobs.size());
  });

  RunReport report{options.source + (options.shard.empty() ? "" : ", " + part), work.folder,
                   header_of(slots.machine())};
  std::ranges::transform(slots.all(), std::back_inserter(report.slots), &JobSlot::name);
  for (auto& [number, result] : results) {
    if (!result.failure_class.empty()) report.secrets[result.name] = list.jobs[number].secrets();
    report.results.push_back(std::move(result));
  }
  report.unfinished = jobs.size() - results.size();
  report.may_skip_all = !options.shard.empty() && others_can_run(work, slots);
  report.seconds = clock.seconds();
  record_in_history(list.source, journal.run_id(), work.folder, report.results);
  Outcome outcome{report.text(), to_text(report.json()), report.passes() ? "" : report.tally()};
  if (const std::string gap = report.gap(); !gap.empty()) outcome.error += "; " + gap;
  if (report.unfinished > 0)
    outcome.error = "interrupted; to resume, run it again with --out " + shell_word(work.folder.string());
  outcome.try_to_write([&] {
    report.write_files();
    if (report.unfinished == 0) journal.finish();
  });
  return outcome;
}

}  // namespace scoria::jobs
