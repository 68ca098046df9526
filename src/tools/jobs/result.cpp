#include "tools/jobs/result.h"

#include <set>

#include "base/error.h"
#include "base/formats.h"
#include "data/text_reader.h"
#include "fleet/system_files.h"

namespace scoria::jobs {

void to_json(Json& json, const JobResult& result) {
  json = {{"name", result.name},
          {"status", result.status},
          {"class", result.failure_class.empty() ? Json() : Json(result.failure_class)},
          {"attempts", result.attempts.size()},
          {"seconds", result.seconds()},
          {"reason", result.reason},
          {"tries", result.attempts}};
}

void from_json(const Json& json, JobResult& result) {
  result = {json.at("name"), json.at("status"), json.at("class").is_null() ? "" : json.at("class"), json.at("reason")};
  json.at("tries").get_to(result.attempts);
}

std::vector<JobResult> read_results(const Path& run) {
  namespace fs = std::filesystem;
  if (fs::is_directory(run) && !is_there(run / "results.json")) {
    std::vector<JobResult> all;
    for (const Path& shard : std::set<Path>(fs::directory_iterator(run), fs::directory_iterator())) {
      if (is_there(shard / "results.json")) std::ranges::move(read_results(shard), std::back_inserter(all));
    }
    if (!all.empty()) return all;
  }
  const Path file = fs::is_directory(run) ? run / "results.json" : run;
  const Json json = read_json(file, kMostResultBytes);
  try {
    kJobsRunFormat.check(file, json);
    return json.at("jobs").get<std::vector<JobResult>>();
  } catch (const Json::exception&) {
    refuse("{}: these are not results of scoria jobs run", file.string());
  }
}

}  // namespace scoria::jobs
