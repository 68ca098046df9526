#include "tools/kit/visit.h"

#include <fmt/ranges.h>

#include "base/statistics.h"
#include "base/text.h"
#include "fleet/messages.h"

namespace scoria::kit {
namespace {

// A training that is told to end gives the results that it has.
constexpr double kGraceSeconds = 2;

}  // namespace

Visit::Visit(const RunOptions& chosen, Manifest held)
    : options(chosen), manifest(std::move(held)), work(scoria_home() / "work") {}

void Visit::begin_stage(const std::string& name, double seconds) {
  clock_ = {};
  limit_ = seconds;
  append_to_file(Path(options.out) / "log.txt", fmt::format("\n==== {}\n", name));
}

ProcessResult Visit::run(Command command, double seconds) const {
  if (seconds_left() <= 0) return {.timed_out = true};
  command.grace_seconds = kGraceSeconds;
  ProcessResult result = run_process(command, std::min(seconds, seconds_left()));
  append_to_file(Path(options.out) / "log.txt",
                 fmt::format("$ {}\n{}It {}.\n", fmt::join(command.arguments, " "), result.errors, result.ending()));
  return result;
}

ProcessResult Visit::scoria(const Words& arguments, const std::map<std::string, std::string>& environment) const {
  Command command{Words{program_path()} + arguments, environment};
  // The other half is for the work itself.
  command.environment.try_emplace("SCORIA_GPU_TUNING_SECONDS",
                                  fmt::format("{:.0f}", std::max(seconds_left() / 2, 0.0)));
  return run(command);
}

Json Visit::tokens_per_second(const std::vector<double>& step_seconds) const {
  if (step_seconds.size() <= kWarmUpSteps) return nullptr;
  return static_cast<double>(manifest.shape.total_batch_size) /
         median_of({step_seconds.begin() + kWarmUpSteps, step_seconds.end()});
}

std::string failure_of(const ProcessResult& result) {
  if (result.timed_out) return "its time ran out";
  const std::string error(trimmed(error_in(result.errors))), said = last_line(result.errors);
  return !error.empty() ? error : fmt::format("it {}{}{}", result.ending(), said.empty() ? "" : ": ", said);
}

}  // namespace scoria::kit
