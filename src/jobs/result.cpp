#include "jobs/result.h"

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

}  // namespace scoria::jobs
