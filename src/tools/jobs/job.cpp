#include "tools/jobs/job.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "report/escape.h"

namespace scoria::jobs {
namespace {

const std::multimap<std::string, std::string> kVendorsByWord{{"amd", "amd"},     {"rocm", "amd"}, {"nvidia", "nvidia"},
                                                             {"cuda", "nvidia"}, {"gpu", "amd"},  {"gpu", "nvidia"},
                                                             {"cpu", "cpu"}};

}  // namespace

bool is_skip_rule(const std::string& word) {
  return kVendorsByWord.contains(word) || word.starts_with("gfx") || word.starts_with("sm_");
}

bool Job::runs_on(const std::string& vendor, const std::string& arch) const {
  const auto applies = [&](const std::string& rule) {
    const auto [first, end] = kVendorsByWord.equal_range(rule);
    return std::any_of(first, end, [&](const auto& entry) { return entry.second == vendor; }) ||
           ::fnmatch(rule.c_str(), arch.c_str(), 0) == 0;
  };
  return std::ranges::none_of(skip, applies) && (only.empty() || std::ranges::any_of(only, applies));
}

std::string JobList::place_of(const Job& job) const {
  return fmt::format("{}{}: job '{}'", source.string(), job.line > 0 ? fmt::format(":{}", job.line) : "",
                     one_line(job.name));
}

std::vector<int> JobList::without_barriers(std::vector<int> numbers) const {
  std::erase_if(numbers, [&](int number) { return jobs[number].is_barrier; });
  return numbers;
}

void JobList::check_order() const {
  enum class Mark : uint8_t { unseen, on_path, done };
  std::vector<Mark> marks(jobs.size());
  // Each job with how many of those before it have been followed. A chain can be too long for recursion.
  std::vector<std::pair<int, size_t>> path;
  const auto visit = [&](int job) {
    if (marks[job] == Mark::on_path) {
      std::string cycle;
      for (auto step = std::ranges::find(path, job, &std::pair<int, size_t>::first); step != path.end(); ++step)
        cycle += cycle.size() < 300 ? one_line(jobs[step->first].name) + " -> " : cycle.ends_with("... ") ? "" : "... ";
      refuse("{} is in a dependency cycle: {}{}", place_of(jobs[job]), cycle, one_line(jobs[job].name));
    }
    if (marks[job] == Mark::done) return;
    marks[job] = Mark::on_path;
    path.emplace_back(job, 0);
  };
  for (int first = 0; first < std::ssize(jobs); ++first) {
    for (visit(first); !path.empty();) {
      auto& [job, followed] = path.back();
      if (followed < jobs[job].after.size()) {
        visit(jobs[job].after[followed++]);
      } else {
        marks[job] = Mark::done;
        path.pop_back();
      }
    }
  }
}

JobList read_jobs(const Path& source) {
  std::error_code error;
  JobList list = std::filesystem::is_directory(source, error) ? read_ctest_folder(source) : read_job_file(source);
  list.check_order();
  return list;
}

}  // namespace scoria::jobs
