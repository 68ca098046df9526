#include "interop/milabench/process_record.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "data/text_reader.h"

namespace scoria::milabench {
namespace {

constexpr size_t kKeptLines = 60, kLongestKeptLine = 2000;

std::string as_json(std::string_view line) {
  std::string json;
  bool is_quoted = false;
  for (size_t at = 0; at < line.size();) {
    size_t length = is_quoted && line[at] == '\\' ? 2 : 1;
    is_quoted ^= line[at] == '"';
    std::string_view piece = line.substr(at, length);
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (is_quoted || !line.substr(at).starts_with(word)) continue;
      piece = "null";
      length = word.size();
    }
    json += piece;
    at += length;
  }
  return json;
}

double number_or(const Json& object, const char* key, double otherwise) {
  return object.contains(key) && object[key].is_number() ? object[key].get<double>() : otherwise;
}

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : to_text(value); }

class RecordReader {
 public:
  explicit RecordReader(const Path& file)
      : record_{.file = file, .bench = split(file.filename().string(), '.').at(0)} {}

  // Throws if it lacks what its kind must have.
  void take(const Json& event) {
    const std::string kind = event.at("event");
    const Json data = event.value("data", Json());
    if (kind == "config") take_config(data);
    if (kind == "meta") take_meta(data);
    if (kind == "data") take_data(data);
    if (kind == "line") keep_line(data);
    if (kind == "message") message_ = text_of(data.at("message"));
    if (kind == "error") error_ = text_of(data.at("type")) + ": " + text_of(data.at("message"));
    if (kind == "stop") has_stopped_ = true;
    if (kind == "start") starts_.push_back(number_or(data, "time", 0));
    if (kind != "end") return;
    ends_.push_back(number_or(data, "time", 0));
    status_ = number_or(data, "return_code", NAN);
  }

  ProcessRecord finish() {
    using enum ProcessRecord::Ending;
    // A workload finds out only after its start that the device lacks something.
    if (starts_.empty() ? lower_case(message_).find("skip") != std::string::npos
                        : ends_.empty() && message_.starts_with("skipped: "))
      return ended(skipped, message_);
    if (!has_config_ || starts_.empty()) return ended(truncated, "it never started");
    if (ends_.empty()) return ended(truncated, "it never ended");
    if (starts_.size() + ends_.size() > 2) return ended(truncated, "it holds several runs");
    record_.seconds = ends_[0] - starts_[0];
    if (has_stopped_ || needs_no_log_) return ended(passed, "");
    if (status_ != 0) return ended(failed, error_.empty() ? fmt::format("it exited with status {}", status_) : error_);
    if (record_.rates.empty()) return ended(failed, error_.empty() ? "it gave no rate" : error_);
    return record_.has_nan_loss ? ended(failed, "its loss was not finite") : ended(passed, "");
  }

 private:
  ProcessRecord ended(ProcessRecord::Ending ending, std::string cause) {
    record_.ending = ending;
    record_.cause = std::move(cause);
    return std::move(record_);
  }

  void take_config(const Json& config) {
    record_.bench = config.at("name");
    record_.group = config.value("group", "");
    record_.weight = config.value("enabled", true) ? number_or(config, "weight", 0) : 0;
    if (config.contains("device") && !config["device"].is_null()) record_.device = text_of(config["device"]);
    const auto on_each = record_.device ? 1 : std::ssize(config.value("devices", Json::array()));
    record_.gpus = on_each * config.value("num_machines", 1);
    needs_no_log_ = std::ranges::count(config.value("tag", std::vector<std::string>()), "nolog") > 0;
    record_.other_work = config.value("other_work", "");
    has_config_ = true;
  }

  void take_meta(const Json& meta) {
    const Json &cpu = meta.at("cpu"), &gpus = meta.at("accelerators").at("gpus");
    System system{.cpu = cpu.at("brand"), .cpus = cpu.at("count"), .gpus = std::ssize(gpus)};
    if (!gpus.empty()) {
      system.product = gpus.front().at("product");
      system.memory_mb = number_or(gpus.front().at("memory"), "total", 0);
    }
    record_.system = system;
    if (!meta.contains("scoria")) return;
    record_.size = meta["scoria"].at("size");
    record_.lacks_weighted = meta["scoria"].at("lacks_weighted");
    record_.header = meta["scoria"].value("header", Json());
  }

  void take_data(const Json& data) {
    if (data.contains("loss") && data["loss"].is_null()) record_.has_nan_loss = true;
    if (data.contains("rate") && data["rate"].is_number() && data.value("task", "") == "train") {
      record_.rates.push_back(data["rate"]);
      if (data.contains("units")) record_.units = text_of(data["units"]);
    }
    if (data.contains("workload") && data["workload"].is_object()) {
      const Json& facts = data["workload"];
      record_.workload = {facts.value("precision", ""), facts.value("batch_size", 0), number_or(facts, "peak_rate", 0),
                          facts.value("problems", std::set<std::string>())};
    }
    if (const double resident = number_or(data, "resident_mb", 0); resident > 0)
      record_.samples[record_.device.value_or("")].used_mb.push_back(resident);
    if (!data.contains("gpudata")) return;
    for (const auto& [gpu, sample] : data["gpudata"].items()) {
      if (record_.device && gpu != *record_.device) continue;
      GpuSamples& samples = record_.samples[gpu];
      if (const double watts = number_or(sample, "power", 0); watts > 0) samples.watts.push_back(watts);
      const Json& used = sample.at("memory").at(0);
      if (used.is_number() && number_or(sample, "load", 1) != 0 && used != 1) samples.used_mb.push_back(used);
    }
  }

  void keep_line(const std::string& text) {
    record_.last_lines.push_back(text.size() > kLongestKeptLine ? text.substr(0, kLongestKeptLine) + "...\n" : text);
    if (record_.last_lines.size() > kKeptLines) record_.last_lines.pop_front();
  }

  ProcessRecord record_;
  bool has_config_ = false, has_stopped_ = false, needs_no_log_ = false;
  std::vector<double> starts_, ends_;
  double status_ = 0;
  std::string message_, error_;
};

}  // namespace

Json parse_python_json(std::string_view line) { return try_parse_json(as_json(line)); }

ProcessRecord read_process_record(const Path& file) {
  RecordReader reader(file);
  TextReader lines(file, LineEnds::unified, TextKind::settings);
  int64_t unread = 0;
  while (const std::optional<std::string_view> line = lines.next_whole_line(kLongestRow)) {
    try {
      if (!trimmed(*line).empty()) reader.take(parse_python_json(*line));
    } catch (const Json::exception&) {
      ++unread;
    }
  }
  if (unread > 0) warn_about(file, fmt::format("passed over {} that held no event", count_of(unread, "line")));
  return reader.finish();
}

}  // namespace scoria::milabench
