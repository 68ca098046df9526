#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"
#include "base/outputs.h"
#include "base/text.h"
#include "report/escape.h"
#include "tools/bench/commands.h"
#include "tools/bench/summary.h"

namespace scoria::bench {
namespace {

std::string heading(std::string_view title) { return fmt::format("\n{}\n{}\n", title, std::string(title.size(), '-')); }

// In milabench's widths, so that two reports can be compared line by line.
std::string breakdown_text(const Table& table) { return table.text({" | ", {0, 4, 3, 4, 14, 6, 6, 11, 14, 6}}); }

std::string errors_text(const Results& results, const std::string& html) {
  // A bench's processes mostly fail alike.
  std::map<std::string, std::string> causes;
  int64_t errors = 0;
  for (const ProcessRecord& record : results.unsound) {
    if (record.ending != ProcessRecord::Ending::failed) continue;
    ++errors;
    causes.try_emplace(record.bench, record.cause.substr(0, 120));
  }
  if (errors == 0) return "";
  std::string text = heading("Errors") + fmt::format("{}, details in {}.\n", count_of(errors, "error"),
                                                     html.empty() ? "the report that --html writes" : html);
  for (const auto& [bench, cause] : causes) text += fmt::format("{}: {}\n", one_line(bench), one_line(cause));
  return text;
}

}  // namespace

std::string report_text(const Results& results, const std::string& page) {
  std::string text;
  for (const Table& header : headers_of(results)) text += header.text() + "\n";
  text += "=================\nBenchmark results\n=================\n";
  for (const System& system : results.headers.empty() ? results.systems : std::vector<System>()) {
    text += heading("System");
    for (const Table::Row& row : table_of(system).rows)
      text += fmt::format("{:10}{}\n", row[0] + ":", one_line(row[1]));
  }
  text += heading("Breakdown") + breakdown_text(breakdown_of(results)) + heading("Scores");
  text += fmt::format("Failure rate: {:>18}\nScore: {:>18}\n", failure_rate_text(results), score_text(results));
  for (const std::string& finding : findings_of(results)) text += one_line(finding) + "\n";
  if (const Table details = details_of(results); details.header.size() > 1) text += heading("Details") + details.text();
  if (const Table other = other_work_of(results); !other.rows.empty()) text += "\n" + other.text();
  return text + errors_text(results, page);
}

// A NaN becomes null.
Json report_json(const Results& results) {
  Json benches = Json::object(), systems = Json::array(), errors = Json::array();
  for (const BenchResult& bench : results.benches) {
    benches[bench.name] = {{"fail", bench.failures},
                           {"n", bench.processes},
                           {"ngpu", bench.gpus},
                           {"perf", bench.perf},
                           {"sem_pct", 100 * bench.sem},
                           {"std_pct", 100 * bench.deviation},
                           {"peak_memory", bench.peak_memory_mb},
                           {"score", bench.score},
                           {"weight", bench.weight},
                           {"status", bench.status()},
                           {"units", bench.units},
                           {"precision", bench.workload.precision},
                           {"batch_size", bench.workload.batch},
                           {"share_of_peak", bench.share_of_peak()},
                           {"energy_kj", bench.joules / 1000},
                           {"median_rates", bench.median_rates}};
    if (!bench.other_work.empty()) benches[bench.name]["other_work"] = bench.other_work;
  }
  for (const System& system : results.systems)
    systems.push_back({{"cpu", system.cpu},
                       {"n_cpu", system.cpus},
                       {"product", system.product},
                       {"n_gpu", system.gpus},
                       {"memory", system.memory_mb}});
  for (const ProcessRecord& record : results.unsound) {
    if (record.ending == ProcessRecord::Ending::failed)
      errors.push_back({{"bench", record.bench}, {"file", record.file.string()}, {"cause", record.cause}});
  }
  return {{"header", results.headers.size() == 1 ? results.headers.begin()->second : Json()},
          {"score", results.score()},
          {"is_complete", is_complete(results)},
          {"verdict", overall_verdict(results)},
          {"failure_rate", results.failure_rate()},
          {"benches", benches},
          {"systems", systems},
          {"findings", findings_of(results)},
          {"errors", errors}};
}

void write_page(const Results& results, const Path& file) {
  write_file(file, report_page(results));
  remember_output(file, kPageRole);
}

Outcome report(const ReportOptions& options) {
  if (options.runs.empty()) refuse("name a run's folder, as in scoria bench report --runs runs");
  Results results = read_results(options.runs);
  if (!options.config.empty()) apply_suite(options.config, results);
  if (!options.html.empty()) {
    if (options.html.ends_with(".data")) refuse("--html {}: that is one of the inputs", options.html);
    std::vector<Path> inputs(options.runs.begin(), options.runs.end());
    inputs.emplace_back(options.config);
    require_replaceable(options.html, kPageRole, inputs);
    make_directories(Path(options.html).parent_path());
    write_page(results, options.html);
  }
  return {report_text(results, options.html), to_text(report_json(results))};
}

}  // namespace scoria::bench
