#include "jobs/times.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "jobs/journal.h"
#include "jobs/sharding.h"
#include "report/escape.h"

namespace scoria::jobs {
namespace {

// Two levels down in PyTorch's form.
nlohmann::json part_of(const nlohmann::json& all, const Path& file, const std::string& key) {
  if (all.empty() || !all.front().is_object()) return all;
  std::vector<std::string> keys;
  const nlohmann::json* last = nullptr;
  for (const auto& [job, configs] : all.items()) {
    for (const auto& [config, times] : configs.items()) {
      keys.push_back(fmt::format("{}/{}", job, config));
      last = &times;
      if (keys.back() == (key.empty() ? "default/default" : key) || keys.back() == key + "/default") return times;
    }
  }
  if (keys.size() == 1 && key.empty()) return *last;
  const std::string near = closest_match(key, keys);
  keys.resize(std::min<size_t>(keys.size(), 5));
  refuse("{}: it has no times for '{}'; --times-key must name a JOB/CONFIG such as {}", file.string(),
         key.empty() ? "default/default" : key,
         one_line(near.empty() ? fmt::format("{}", fmt::join(keys, ", ")) : near));
}

}  // namespace

Times read_times(const Path& file, const std::string& key) {
  Times times;
  const bool is_folder = std::filesystem::is_directory(file);
  const nlohmann::json all = is_folder ? nlohmann::json() : read_json(file);
  if (is_folder || (all.contains("jobs") && all["jobs"].is_array())) {
    for (const JobResult& result : read_results(file)) {
      if (!result.attempts.empty()) times[result.name] = result.seconds();
    }
    return times;
  }
  const nlohmann::json part = all.is_object() ? part_of(all, file, key) : all;
  if (!part.is_object()) refuse(R"({}: expected {{"name": seconds}}, or PyTorch's test-times.json)", file.string());
  for (const auto& [name, value] : part.items()) {
    // test-class-times.json has a level more, for the classes of a file.
    for (const nlohmann::json& seconds : value) {
      if (!seconds.is_number() || seconds < 0 || seconds > 1e9)
        refuse("{}: the time of '{}' is not a number of seconds", file.string(), one_line(name));
      times[name] += seconds.get<double>();
    }
  }
  return times;
}

void write_times(const Path& file, const Times& times) {
  write_file(file, nlohmann::json(times).dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

Forecast::Forecast(const JobList& list, const Times& times) : list_(list) {
  std::vector<double> known;
  for (const Job& job : list.jobs) {
    const auto found = times.find(job.name);
    is_timed_.push_back(found != times.end());
    if (is_timed_.back()) known.push_back(found->second);
    tasks_.push_back({is_timed_.back() ? found->second : 0, std::max(job.gpus, 1), job.is_serial, job.after});
  }
  timed_jobs_ = known.size();
  std::ranges::sort(known);
  for (size_t job = 0; job < tasks_.size(); ++job) {
    if (!is_timed_[job]) tasks_[job].seconds = known.empty() ? 1 : known[known.size() / 2];
  }
}

std::vector<std::vector<int>> Forecast::shards(int count, int lanes) const {
  return make_shards(tasks_, count, timed_jobs_ > 0 ? lanes : 1);
}

std::optional<double> Forecast::seconds_of(const std::vector<int>& members, int lanes) const {
  return timed_jobs_ > 0 ? std::optional(finish_time(tasks_among(tasks_, members), lanes)) : std::nullopt;
}

std::vector<std::string> Forecast::warnings(const std::vector<int>& members, int lanes, std::optional<double> limit,
                                            const std::string& name) const {
  std::vector<std::string> result;
  std::vector<int> late;
  std::ranges::copy_if(members, std::back_inserter(late),
                       [&](int job) { return is_timed_[job] && tasks_[job].seconds >= list_.jobs[job].timeout; });
  if (!late.empty()) {
    const Job& job = list_.jobs[late[0]];
    result.push_back(
        fmt::format("'{}' has taken {}, and its timeout is {}{}", one_line(job.name),
                    format_duration(tasks_[late[0]].seconds), format_duration(job.timeout),
                    late.size() > 1 ? fmt::format("; {} more of {} are as late", late.size() - 1, name) : ""));
  }
  if (const std::optional<double> seconds = limit ? seconds_of(members, lanes) : std::nullopt;
      seconds && seconds > limit) {
    result.push_back(fmt::format("{} will take about {} on {}, past its time limit of {}", name,
                                 format_duration(*seconds), count_of(lanes, "lane"), format_duration(*limit)));
  }
  return result;
}

}  // namespace scoria::jobs
