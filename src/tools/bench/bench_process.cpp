#include "tools/bench/bench_process.h"

#include <cmath>

#include "base/text.h"
#include "data/written_number.h"
#include "fleet/messages.h"
#include "interop/milabench/process_record.h"

namespace scoria::bench {
namespace {

constexpr double kGraceSeconds = 5;
// std::regex recurses for each character.
constexpr size_t kLongestSearchedLine = 2000;
// So that a flood of output cannot keep the deadline from being seen.
constexpr size_t kMostBytesAtOnce = 1 << 20;
// Progress bars end their lines with a carriage return.
constexpr const char* kLineEndings = "\n\r";

Path log_beside(const EventFile& events) { return Path(events.path()).replace_extension(".log"); }

// Numbers stay, even one that is spelt like a variable's value.
Json with_masked_texts(Json value, const Secrets& secrets) {
  if (value.is_string()) return secrets.masked(value);
  if (!value.is_structured()) return value;
  for (Json& part : value) part = with_masked_texts(std::move(part), secrets);
  return value;
}

}  // namespace

BenchProcess::BenchProcess(const Bench& bench, EventFile events)
    : bench_(bench), events_(std::move(events)), secrets_(bench.secrets()), log_(log_beside(events_), kLineEndings) {
  if (!bench.pattern.empty()) pattern_.emplace(bench.pattern);
}

BenchProcess::~BenchProcess() { secrets_.mask_file(log_beside(events_)); }

Child BenchProcess::child(Command command, const SlotNumbers& slots) {
  command.log = log_beside(events_);
  command.grace_seconds = kGraceSeconds;
  write_file(command.log, "", /*durable=*/false);
  events_.add("start", {{"command", with_masked_texts(command.arguments, secrets_)}, {"time", unix_time()}});
  is_running_ = true;
  const auto watch = [this](Process& process) {
    const bool was_stopped = is_stopped_;
    read_log(/*is_whole=*/false);
    if (is_stopped_ && !was_stopped) process.stop();
    return is_stopped_;
  };
  const auto ended = [this](const Ending& ending) {
    is_running_ = false;
    read_log(/*is_whole=*/true);
    ending.has_started ? end(ending) : end_in_error(ending.errors, 1);
    return std::nullopt;
  };
  return {.command = std::move(command), .timeout = bench_.most_seconds, .part = slots, .watch = watch, .ended = ended};
}

void BenchProcess::add_samples(const Json& by_gpu) const {
  if (is_running_) events_.add("data", {{"task", "main"}, {"gpudata", by_gpu}});
}

void BenchProcess::read_log(bool is_whole) {
  for (size_t bytes = 0; is_whole || bytes < kMostBytesAtOnce;) {
    const std::optional<std::string> line = log_.next();
    if (!line) break;
    take_line(*line);
    bytes += line->size() + 1;
  }
  if (is_whole) take_line(log_.unfinished());
}

void BenchProcess::take_line(const std::string& line) {
  if (trimmed(line).empty()) return;
  if (const Json values = parse_python_json(line); values.is_object()) take_values(with_masked_texts(values, secrets_));
  const std::string shown = secrets_.masked(line);
  if (const bool is_own_event = !bench_.workload.empty() && line.starts_with('{'); !is_own_event)
    events_.add("line", shown + "\n");
  if (said_error_.empty()) said_error_ = error_in(shown);
  std::smatch found;
  if (!pattern_ || line.size() > kLongestSearchedLine || !std::regex_search(line, found, *pattern_)) return;
  if (const std::optional<double> rate = written_number(found[1].str(), '.')) take_rate({{"rate", *rate}});
}

void BenchProcess::take_values(Json values) {
  if (values.contains("loss") && values["loss"].is_null()) has_nan_loss_ = true;
  if (values.contains("skipped") && values["skipped"].is_string()) skipped_ = values["skipped"];
  if (values.contains("rate") && values["rate"].is_number()) return take_rate(values);
  events_.add("data", values);
}

// A workload leaves out its own warm-up, and stops by itself.
void BenchProcess::take_rate(const Json& values) {
  if (is_stopped_ || !std::isfinite(values["rate"].get<double>()) || values["rate"] < 0) return;
  Json event{{"task", "train"}};
  event.update(values);
  if (event["task"] != "train") return events_.add("data", event);
  const bool is_outside = bench_.workload.empty();
  if (is_outside && warmup_rates_ < bench_.warmup) {
    ++warmup_rates_;
    last_warmup_ = event;
    return;
  }
  events_.add("data", event);
  is_stopped_ = ++rates_ >= bench_.observations && is_outside;
}

void BenchProcess::end(const ProcessResult& result) {
  const int status = result.signal != 0 ? -result.signal : result.exit_code;
  if (result.succeeded() && !skipped_.empty()) return events_.add("message", {{"message", "skipped: " + skipped_}});
  // A command that prints only a total has no warm-up to leave out.
  if (result.succeeded() && rates_ == 0 && warmup_rates_ > 0) events_.add("data", last_warmup_);
  if (has_nan_loss_) return end_in_error("its loss was not finite", status == 0 ? 1 : status);
  // One that had enough rates may have failed by itself before it could be stopped.
  const bool was_cut_short = is_stopped_ && (result.signal != 0 || status == 0 || status >= 128);
  const bool ran_its_time = result.timed_out && rates_ > 0 && bench_.workload.empty();
  if (!result.is_stuck && (was_cut_short || ran_its_time)) {
    events_.add("stop", nullptr);
  } else if (!result.succeeded()) {
    const std::string cause = result.timed_out ? "it ran past max_duration, " + format_duration(bench_.most_seconds)
                              : said_error_.empty() ? "it " + result.ending()
                                                    : said_error_;
    return end_in_error(cause, status == 0 ? 1 : status);
  }
  events_.add("end", {{"time", unix_time()}, {"return_code", status}});
}

void BenchProcess::end_in_error(const std::string& cause, int status) {
  events_.add("error", {{"type", "Error"}, {"message", cause}});
  events_.add("end", {{"time", unix_time()}, {"return_code", status}});
}

}  // namespace scoria::bench
