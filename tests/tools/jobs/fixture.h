#pragma once

#include "support/machines.h"

namespace scoria {

// Runs `scoria jobs` in a folder of its own, on a machine with no GPU unless a test gives it some.
class Jobs : public testing::Test {
 protected:
  void use_gpus(const std::vector<SyntheticGpu>& gpus) { machine_.emplace(gpus); }

  Command jobs(Arguments arguments, const std::string& home = "home") const {
    arguments.insert(arguments.begin(), "jobs");
    Command command = with(machine_->command(arguments, {{"SCORIA_HOME", folder_ / home}}), environment_);
    command.directory = folder_.path();
    return command;
  }

  static Json result_of(Command command, int status) {
    command.arguments.emplace_back("--json");
    const ProcessResult result = run_process(command, 800);
    EXPECT_EQ(result.exit_code, status) << result.errors;
    return Json::parse(result.output);
  }

  // Writes jobs.toml, and gives each job's result by name.
  std::map<std::string, Json> run(const std::string& text, int status, const Arguments& more = {}) const {
    put(folder_ / "jobs.toml", text);
    Arguments arguments{"run", "jobs.toml"};
    arguments.insert(arguments.end(), more.begin(), more.end());
    if (std::ranges::count(more, "--out") == 0) arguments.insert(arguments.end(), {"--out", "out"});
    return by_name(result_of(jobs(arguments), status));
  }

  static std::map<std::string, Json> by_name(const Json& report) {
    std::map<std::string, Json> results;
    for (const Json& job : report.at("jobs")) EXPECT_TRUE(results.emplace(job.at("name"), job).second);
    return results;
  }

  // As in "failed new 2".
  static std::string verdict(const Json& job) {
    return fmt::format("{} {} {}", job.at("status").get<std::string>(),
                       job.at("class").is_null() ? "-" : job.at("class").get<std::string>(),
                       job.at("attempts").get<int>());
  }

  std::string log_of(const Json& job) const {
    return read_file(folder_ / "out" / job.at("tries").back().at("log").get<std::string>());
  }

  TemporaryDirectory folder_;
  std::optional<SyntheticMachine> machine_{std::vector<SyntheticGpu>()};
  Environment environment_;
};

}  // namespace scoria
