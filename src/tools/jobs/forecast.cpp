#include "tools/jobs/forecast.h"

#include <fmt/format.h>
#include <algorithm>

#include "base/text.h"
#include "report/escape.h"
#include "tools/jobs/sharding.h"

namespace scoria::jobs {

Forecast::Forecast(const JobList& list, const Times& times) : list_(list) {
  std::vector<double> known;
  for (const Job& job : list.jobs) {
    const auto found = times.find(job.name);
    is_timed_.push_back(found != times.end() && !job.is_barrier);
    if (is_timed_.back()) known.push_back(found->second);
    tasks_.push_back(
        {is_timed_.back() ? found->second : 0, std::max(job.gpus, 1), job.is_serial, job.after, job.is_barrier});
  }
  timed_jobs_ = known.size();
  std::ranges::sort(known);
  for (size_t job = 0; job < tasks_.size(); ++job) {
    if (!is_timed_[job] && !tasks_[job].is_barrier) tasks_[job].seconds = known.empty() ? 1 : known[known.size() / 2];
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
