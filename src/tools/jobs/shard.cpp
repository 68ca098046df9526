#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/outputs.h"
#include "base/text.h"
#include "fleet/slots.h"
#include "report/escape.h"
#include "report/table.h"
#include "tools/jobs/commands.h"
#include "tools/jobs/forecast.h"
#include "tools/jobs/sharding.h"
#include "tools/jobs/times.h"

namespace scoria::jobs {
namespace {

constexpr const char* kTimesRole = "times of jobs";

JobList jobs_named_in(const Path& file, const Times& times) {
  JobList list{file};
  std::vector<std::string> names;
  for (const auto& [name, seconds] : times) names.push_back(name);
  std::ranges::sort(names);
  for (std::string& name : names) list.jobs.push_back({.name = std::move(name), .timeout = INFINITY});
  if (list.jobs.empty()) refuse("{}: it has no times", file.string());
  return list;
}

std::string command_for(const ShardOptions& options, int lanes, bool has_times) {
  const std::string command =
      fmt::format("scoria jobs run {} --shard I/{}", shell_word(options.source), options.shards);
  if (!has_times) return "No job has a recorded time, so they are dealt out by count. Run one with\n  " + command;
  if (options.times.empty() && options.save_times.empty())
    return "These times are from this machine's history. To run these shards, first save the times with --save-times "
           "FILE.";
  const bool has_key = options.save_times.empty() && !options.times_key.empty();
  return fmt::format("Run one with\n  {} --slots {} --times {}{}", command, lanes,
                     shell_word(options.save_times.empty() ? options.times : options.save_times),
                     has_key ? " --times-key " + shell_word(options.times_key) : "");
}

}  // namespace

Outcome shard(const ShardOptions& options) {
  const bool is_only_times = lower_case(options.source).ends_with(".json");
  const std::string file = options.times.empty() && is_only_times ? options.source : options.times;
  const Times times = file.empty() ? times_in_history(options.source) : read_times(file, options.times_key);
  const JobList list =
      is_only_times ? jobs_named_in(options.source,
                                    file == options.source ? times : read_times(options.source, options.times_key))
                    : read_jobs(options.source);
  const int count = static_cast<int>(options.shards);
  const int lanes =
      options.slots ? static_cast<int>(*options.slots) : Slots(machine_for_jobs(options.device), {}).lanes();
  const Forecast forecast(list, times);
  const bool has_times = forecast.timed_jobs() > 0;
  if (!options.save_times.empty()) {
    require_replaceable(options.save_times, kTimesRole, {options.source, file});
    write_times(options.save_times, times);
    remember_output(options.save_times, kTimesRole);
  }
  const double bound = lower_bound_of(forecast.tasks(), count, lanes);
  Json result{{"lanes", lanes},
              {"timed_jobs", forecast.timed_jobs()},
              {"lower_bound", has_times ? Json(bound) : Json()},
              {"warnings", Json::array()}};
  Table table{{"Shard", "Jobs", "Estimate", "Longest job"}};
  size_t all_jobs = 0;
  for (const std::vector<int>& tasks : forecast.shards(count, lanes)) {
    const std::vector<int> members = list.without_barriers(tasks);
    all_jobs += members.size();
    const std::string name = fmt::format("{}/{}", table.rows.size() + 1, count);
    const std::optional<double> seconds = forecast.seconds_of(tasks, lanes);
    Json names = Json::array();
    for (const int member : members) names.push_back(list.jobs[member].name);
    const auto longest = std::ranges::max_element(members, {}, [&](int job) { return forecast.tasks()[job].seconds; });
    table.rows.push_back({name, with_commas(std::ssize(members)), seconds ? format_duration(*seconds) : "unknown",
                          members.empty() || !has_times ? "" : list.jobs[*longest].name});
    result["shards"].push_back(
        {{"shard", table.rows.size()}, {"seconds", seconds ? Json(*seconds) : Json()}, {"jobs", std::move(names)}});
    for (const std::string& warning :
         forecast.warnings(tasks, lanes, options.time_limit ? options.time_limit : list.time_limit, "shard " + name)) {
      warn("{}", warning);
      result["warnings"].push_back(warning);
    }
  }
  std::string text = table.text();
  if (has_times) {
    text += fmt::format("\nWith {} a shard, none can beat {}. {} of {} have a time.\n", count_of(lanes, "lane"),
                        format_duration(bound), with_commas(static_cast<int64_t>(forecast.timed_jobs())),
                        count_of(all_jobs, "job"));
  }
  if (!is_only_times) text += command_for(options, lanes, has_times) + "\n";
  return {text, to_text(result)};
}

}  // namespace scoria::jobs
