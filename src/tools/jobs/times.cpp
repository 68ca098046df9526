#include "tools/jobs/times.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "report/escape.h"
#include "tools/jobs/result.h"

namespace scoria::jobs {
namespace {

// Two levels down in PyTorch's form.
SortedJson part_of(const SortedJson& all, const Path& file, const std::string& key) {
  if (all.empty() || !all.front().is_object()) return all;
  std::vector<std::string> keys;
  const SortedJson* last = nullptr;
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
  const SortedJson all = is_folder ? SortedJson() : read_json(file, kMostResultBytes);
  if (is_folder || (all.contains("jobs") && all["jobs"].is_array())) {
    for (const JobResult& result : read_results(file)) {
      if (!result.attempts.empty()) times[result.name] = result.seconds();
    }
    return times;
  }
  const SortedJson part = all.is_object() ? part_of(all, file, key) : all;
  if (!part.is_object()) refuse(R"({}: expected {{"name": seconds}}, or PyTorch's test-times.json)", file.string());
  for (const auto& [name, value] : part.items()) {
    // test-class-times.json has a level more, for the classes of a file.
    for (const SortedJson& seconds : value) {
      if (!seconds.is_number() || seconds < 0 || seconds > 1e9)
        refuse("{}: the time of '{}' is not a number of seconds", file.string(), one_line(name));
      times[name] += seconds.get<double>();
    }
  }
  return times;
}

void write_times(const Path& file, const Times& times) {
  write_file(file, SortedJson(times).dump(1, ' ', false, SortedJson::error_handler_t::replace) + "\n");
}

}  // namespace scoria::jobs
