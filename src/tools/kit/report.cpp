#include "tools/kit/report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/environment.h"
#include "base/host.h"
#include "base/text.h"
#include "report/escape.h"
#include "report/table.h"
#include "tools/doctor/self_test_report.h"

namespace scoria::kit {
namespace {

// A bug tracker takes 65,536 letters. report.json has the rest.
constexpr size_t kMostKernelRows = 50, kMostFaultBytes = 12000;

void hide_paths(Json& value, const std::vector<std::pair<std::string, std::string>>& paths) {
  if (value.is_structured()) {
    for (Json& part : value) hide_paths(part, paths);
  }
  for (const auto& [path, name] : paths) {
    if (value.is_string() && path.size() > 1) value = replace_all(value, path, name);
  }
}

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : to_text(value); }
std::string whole(const Json& value) { return value.is_number() ? with_commas(std::llround(value.get<double>())) : ""; }
std::string decimal(const Json& value, int digits, double scale = 1) {
  return value.is_number() ? fmt::format("{:.{}f}", scale * value.get<double>(), digits) : "";
}
Json member(const Json& object, const char* key) { return object.contains(key) ? object[key] : Json(); }

std::string section(const std::string& title, const std::string& body) {
  return fmt::format("\n## {}\n\n{}", title, body);
}

std::string setting_of(const Json& report) {
  const GptShape shape = report.at("shape");
  Words lines{fmt::format("Scoria {}, commit {}; run on {}", text_of(report.at("version")),
                          text_of(report.at("commit")), text_of(report.at("date")))};
  if (!report.at("card").is_null()) lines.push_back(text_of(report["card"]));
  if (report.contains("compute_units"))
    lines.back() += fmt::format(", {} compute units, {} MB; {}", whole(report["compute_units"]),
                                whole(report["memory_mb"]), text_of(report["driver"]));
  for (const auto& [name, version] : report.at("versions").items()) lines.push_back(name + " " + text_of(version));
  for (const Json& library : report.at("libraries")) lines.push_back(library);
  for (const auto& [name, value] : report.at("variables").items()) lines.push_back(name + "=" + text_of(value));
  for (const Json& finding : report.at("findings")) lines.push_back("doctor: " + text_of(finding));
  lines.push_back(fmt::format("GPT: depth {}, context {}, {} rows a micro-batch, {} tokens a step, vocabulary {}",
                              shape.depth, shape.seq_len, shape.batch_size, with_commas(shape.total_batch_size),
                              shape.vocab_size));
  return markdown_block(fmt::format("{}", fmt::join(lines, "\n")));
}

Table stages_table(const Json& report) {
  Table table{{"Stage", "Status", "Seconds", "Limit", "Reason"}};
  for (const Json& stage : report.at("stages"))
    table.rows.push_back({stage.at("name"), stage.at("status"), whole(member(stage, "seconds")),
                          whole(member(stage, "limit_seconds")), stage.at("reason")});
  return table;
}

std::string losses_of(const Json& run) {
  const Json losses = member(run, "losses");
  return losses.empty() ? ""
                        : fmt::format("{} to {} in {}", decimal(losses.front(), 3), decimal(losses.back(), 3),
                                      count_of(losses.size(), "step"));
}

std::string speed_of(const Json& report) {
  Table table{{"Run", "Tokens/s", "MFU, %", "Memory, MB", "Loss", "Note"}};
  std::string peak;
  for (const auto& [name, run] : report.at("gpt").items()) {
    table.rows.push_back(
        {fmt::format("Scoria {}, {}", run.value("precision", ""), name == "own" ? "own kernels alone" : name),
         whole(member(run, "tokens_per_second")), decimal(member(run, "mfu_percent"), 1),
         whole(member(run, "peak_vram_mb")), losses_of(run),
         run.value("tuning_unfinished", false) ? "tuning was cut short" : ""});
    peak = fmt::format(" MFU is of {} TFLOP/s ({}).", decimal(member(run, "peak_flops"), 2, 1e-12),
                       markdown_text(run.value("peak_source", "")));
  }
  for (const Json& mode : member(report.at("peer"), "modes")) {
    const bool has_shrunk = mode.contains("batch_size") && mode["batch_size"] != report.at("shape").at("batch_size");
    table.rows.push_back({fmt::format("PyTorch {}, {}", report["peer"].value("version", ""), mode.value("mode", "")),
                          whole(mode.at("tokens_per_second")), "", whole(member(mode, "peak_vram_mb")), losses_of(mode),
                          has_shrunk ? fmt::format("{} rows a micro-batch, to fit", whole(mode["batch_size"]))
                                     : mode.value("reason", "")});
  }
  if (table.rows.empty()) return "";
  return section("Speed", table.markdown() + "\nEach rate is that of the median step, after two steps of warming up." +
                              peak + "\n");
}

std::string kernels_of(const Json& report) {
  if (report.at("kernels").empty()) return "";
  Table table{{"ms a step", "Roofline, ms", "Of it, %", "Launches", "TFLOP/s", "GB/s", "Kernel"}};
  double all = 0, bound = 0;
  for (const Json& kernel : report["kernels"]) {
    const double seconds = kernel.at("seconds");
    all += seconds;
    bound += kernel.at("roofline_seconds").get<double>();
    if (table.rows.size() == kMostKernelRows) continue;
    table.rows.push_back({decimal(seconds, 3, 1e3), decimal(kernel["roofline_seconds"], 3, 1e3),
                          decimal(kernel["roofline_seconds"], 0, 100 / seconds), whole(kernel.at("launches")),
                          kernel.at("flops") > 0 ? decimal(kernel["flops"], 2, 1e-12 / seconds) : "",
                          decimal(kernel.at("bytes"), 0, 1e-9 / seconds), kernel.at("name")});
  }
  const Json& limits = report.at("roofline");
  return section("Kernels",
                 fmt::format("All {} take {:.1f} ms, timed one by one, against a roofline of {:.1f} ms at {} TFLOP/s "
                             "and {} GB/s ({}). The {} slowest:\n\n{}",
                             report["kernels"].size(), 1e3 * all, 1e3 * bound, decimal(limits.at("flops"), 2, 1e-12),
                             decimal(limits.at("bytes_per_second"), 0, 1e-9),
                             markdown_text(text_of(limits.at("source"))), table.rows.size(), table.markdown()));
}

std::string methods_of(const Json& report) {
  if (report.at("methods").empty()) return "";
  Table table{{"Operation", "Chosen", "Each method, µs"}};
  for (const Json& shape : report["methods"]) {
    Words times;
    for (const Json& method : shape.at("methods"))
      times.push_back(
          fmt::format("{}: {}", method.value("name", ""),
                      method.contains("seconds") ? decimal(method["seconds"], 1, 1e6) : method.value("verdict", "")));
    const int instances = shape.at("instances");
    table.rows.push_back({(instances > 1 ? fmt::format("{} times ", instances) : "") + shape.value("operation", ""),
                          shape.value("chosen", "") + (shape.at("is_final") == true ? "" : ", so far"),
                          fmt::format("{}", fmt::join(times, "; "))});
  }
  return section("Methods", table.markdown());
}

std::string checks_of(const Json& report) {
  Json checks = report.at("checks");
  if (checks.empty()) return "";
  for (Json& check : checks) {
    Json& faults = check["faults"];
    while (faults.size() > 1 && to_text(faults).size() > kMostFaultBytes / checks.size())
      faults.erase(faults.size() - 1);
  }
  return section("Self-test", markdown_of_checks(checks));
}

std::string extras_of(const Json& report) {
  Table table{{"Work", "Rate", "Result"}};
  if (const Json job = member(report, "job"); !job.is_null())
    table.rows.push_back({fmt::format("The job file, in {}{}", job.value("precision", ""),
                                      job["float8"] == "off" ? "" : ", float8 " + job.value("float8", "")),
                          whole(job["tokens_per_second"]) + " tokens/s", "loss " + losses_of(job)});
  if (const Json epochs = member(member(report, "rec"), "epochs"); !epochs.empty())
    table.rows.push_back({"The recommendation DNN", whole(epochs.back().at("samples_per_second")) + " samples/s",
                          "AUC " + decimal(epochs.back().at("auc"), 4)});
  const Json benches = member(report, "bench");
  for (const auto& [name, bench] : benches.items())
    table.rows.push_back({"Tiny " + name, decimal(member(bench, "perf"), 2) + " " + bench.value("units", ""),
                          bench.value("status", "")});
  return table.rows.empty() ? "" : section("Other work", table.markdown());
}

std::string markdown_of(const Json& report) {
  return fmt::format("# Scoria on {}: {}\n\n{}\n{}", markdown_text(text_of(report.at("target"))),
                     text_of(report.at("status")), setting_of(report), markdown_block(trimmed(headline_of(report)))) +
         section("Stages", stages_table(report).markdown()) + speed_of(report) + checks_of(report) +
         kernels_of(report) + methods_of(report) + extras_of(report);
}

}  // namespace

Json blank_report(const Manifest& manifest) {
  Json report{{"status", "failed"}, {"self_test", "skipped"}};
  for (const char* key :
       {"tokens_per_second", "own_tokens_per_second", "peer_tokens_per_second", "ratio_to_peer", "card", "driver"})
    report[key] = nullptr;
  report.update({{"commit", manifest.commit},
                 {"version", release_version()},
                 {"target", manifest.target},
                 {"date", utc_text(unix_time())},
                 {"shape", manifest.shape}});
  for (const char* key : {"versions", "variables", "gpt", "peer"}) report[key] = Json::object();
  for (const char* key : {"libraries", "findings", "stages", "checks", "kernels", "methods"})
    report[key] = Json::array();
  return report;
}

Json write_report(Json report, const Path& folder) {
  std::map<std::string, int> counts;
  for (const Json& stage : Json(report.at("stages"))) {
    ++counts[stage.at("status")];
    if (stage.at("name") == "self-test") report["self_test"] = stage["status"];
  }
  // The first stage proves nothing by itself.
  report["status"] = counts["failed"] > 0 ? "failed" : counts["passed"] > 1 ? "passed" : "skipped";
  if (const Json ours = report["tokens_per_second"], theirs = report["peer_tokens_per_second"];
      ours.is_number() && theirs.is_number())
    report["ratio_to_peer"] = ours.get<double>() / theirs.get<double>();
  std::vector<std::pair<std::string, std::string>> paths{{share_directory().parent_path().parent_path(), "KIT"},
                                                         {scoria_home(), "$SCORIA_HOME"},
                                                         {std::filesystem::current_path(), "."},
                                                         {environment_variable("HOME").value_or(""), "~"}};
  std::ranges::sort(paths, std::greater(), [](const auto& entry) { return entry.first.size(); });
  hide_paths(report, paths);
  write_file(folder / "report.json", report.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
  write_file(folder / "report.md", markdown_of(report));
  return report;
}

std::string headline_of(const Json& report) {
  std::string text = fmt::format("self-test:    {}\n", text_of(report.at("self_test")));
  for (const auto& [title, key] : {std::pair{"tuned:", "tokens_per_second"},
                                   {"own kernels:", "own_tokens_per_second"},
                                   {"PyTorch:", "peer_tokens_per_second"}}) {
    if (!report.at(key).is_null()) text += fmt::format("{:<14}{} tokens/s\n", title, whole(report[key]));
  }
  if (report.at("ratio_to_peer").is_null()) return text;
  const Json& modes = report.at("peer").at("modes");
  const auto unfinished = std::ranges::count_if(modes, [](const Json& mode) { return mode.contains("reason"); });
  return text + fmt::format("ratio:        {} to PyTorch's {}, {}\n", decimal(report["ratio_to_peer"], 2),
                            report["peer"].value("fastest_mode", ""),
                            unfinished == 0
                                ? "its fastest mode"
                                : fmt::format("but {} did not finish and may be faster", count_of(unfinished, "mode")));
}

}  // namespace scoria::kit
