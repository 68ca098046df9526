// The tests of a CTest build folder as jobs. CTest itself runs each, so every property keeps its meaning.
#include <algorithm>

#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "fleet/process.h"
#include "report/escape.h"
#include "tools/jobs/job.h"

namespace scoria::jobs {
namespace {

// So that CTest's own timeout, which names itself, comes first.
constexpr double kTimeoutMargin = 10;

using Names = std::vector<std::string>;

// Empty if CMake's cache names none that is there.
Path cached_path(const Path& folder, const std::string& name) {
  const std::string entry = name + ":INTERNAL=";
  for (const std::string& line : split(read_tail(folder / "CMakeCache.txt", 16 << 20), '\n')) {
    if (std::error_code error; line.starts_with(entry) && std::filesystem::exists(line.substr(entry.size()), error))
      return line.substr(entry.size());
  }
  return {};
}

Path find_ctest(const Path& folder) {
  // The one that goes with the CMake which made the folder.
  if (Path own = cached_path(folder, "CMAKE_CTEST_COMMAND"); !own.empty()) return own;
  if (const auto found = find_program("ctest")) return *found;
  refuse("{}: ctest is needed to run its tests, but is not on the PATH", folder.string());
}

Json listed_tests(const Path& ctest, const Path& folder) {
  const ProcessResult listing = run_process({{ctest, "--show-only=json-v1"}, {}, folder}, 600);
  const Json parsed = try_parse_json(listing.output.substr(std::min(listing.output.find('{'), listing.output.size())));
  if (!listing.succeeded() || !parsed.contains("tests"))
    refuse("{}: ctest {} and listed no tests: {}", folder.string(), listing.ending(), listing.errors.substr(0, 500));
  if (parsed["tests"].empty()) refuse("{}: ctest finds no tests there", folder.string());
  return parsed["tests"];
}

Json properties_of(const Json& test) {
  Json properties = Json::object();
  for (const Json& property : test.value("properties", Json::array()))
    properties[property.at("name").get<std::string>()] = property.at("value");
  return properties;
}

// Each need of a GPU gets one of its own, numbered as the job sees them under its lease.
void assign_resources(const Json& properties, Job& job) {
  Json resources = Json::object();
  int gpus = 0;
  bool needs_others = false;
  for (const Json& group : properties.value("RESOURCE_GROUPS", Json::array())) {
    for (const Json& need : group.at("requirements")) {
      const std::string type = need.at(".type");
      needs_others |= !type.starts_with("gpu");
      if (type.starts_with("gpu"))
        resources[type].push_back({{"id", std::to_string(gpus++)}, {"slots", need.at("slots")}});
    }
  }
  job.gpus = std::max(gpus, 1);
  // Only the project knows its other resources, and one ctest cannot tell which of them another has taken.
  job.is_serial |= needs_others;
  if (gpus > 0 && !needs_others)
    job.resource_spec = to_text({{"version", {{"major", 1}, {"minor", 0}}}, {"local", Json::array({resources})}});
}

}  // namespace

JobList read_ctest_folder(const Path& folder) try {
  if (std::error_code error; !std::filesystem::exists(folder / "CTestTestfile.cmake", error))
    refuse("{}: a folder must be a CMake build with tests, but it has no CTestTestfile.cmake", folder.string());
  const Path ctest = find_ctest(folder);
  JobList list{.source = folder, .code_folders = {std::filesystem::absolute(folder)}};
  if (const Path project = cached_path(folder, "CMAKE_HOME_DIRECTORY"); !project.empty())
    list.code_folders.push_back(project);
  std::vector<Json> properties;
  std::map<std::string, std::vector<int>> by_name, set_up_by, required_by;
  for (const Json& test : listed_tests(ctest, folder)) {
    const int number = static_cast<int>(list.jobs.size());
    const Json& own = properties.emplace_back(properties_of(test));
    Job& job = list.jobs.emplace_back(Job{.name = test.at("name"), .directory = std::filesystem::absolute(folder)});
    // Tests of different folders may share a name.
    std::vector<int>& namesakes = by_name[job.name];
    namesakes.push_back(number);
    if (namesakes.size() > 1) job.name += fmt::format(" #{}", namesakes.size());
    job.arguments = {
        ctest, "-I", fmt::format("{0},{0}", number + 1), "--fixture-exclude-any", ".*", "--output-on-failure"};
    job.skip_marker = "The following tests did not run:";
    job.is_serial = own.value("RUN_SERIAL", false) || own.contains("RESOURCE_LOCK");
    assign_resources(own, job);
    job.is_unstable = std::ranges::count(own.value("LABELS", Names()), "unstable") > 0;
    if (own.value("TIMEOUT", 0.0) > 0) job.timeout = own.value("TIMEOUT", 0.0) + kTimeoutMargin;
    if (own.value("DISABLED", false)) std::tie(job.skip, job.skip_reason) = std::pair(Names{"cpu", "gpu"}, "disabled");
    for (const std::string& fixture : own.value("FIXTURES_SETUP", Names())) set_up_by[fixture].push_back(number);
    for (const std::string& fixture : own.value("FIXTURES_REQUIRED", Names())) required_by[fixture].push_back(number);
  }
  for (size_t number = 0; number < list.jobs.size(); ++number) {
    const auto add = [&](const char* property, std::map<std::string, std::vector<int>>& index, std::vector<int>& to) {
      for (const std::string& name : properties[number].value(property, Names()))
        std::ranges::remove_copy(index[name], std::back_inserter(to), static_cast<int>(number));
    };
    Job& job = list.jobs[number];
    add("FIXTURES_REQUIRED", set_up_by, job.needs);
    job.after = job.needs;
    add("DEPENDS", by_name, job.after);
    add("FIXTURES_CLEANUP", set_up_by, job.after);
    add("FIXTURES_CLEANUP", required_by, job.after);
  }
  return list;
} catch (const Json::exception& error) {
  refuse("{}: ctest's list of tests is not as expected: {}", folder.string(), one_line(cause_of(error)));
}

}  // namespace scoria::jobs
