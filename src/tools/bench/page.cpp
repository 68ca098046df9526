#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "report/escape.h"
#include "report/html.h"
#include "report/plot.h"
#include "tools/bench/summary.h"

namespace scoria::bench {
namespace {

std::string section(const char* title, const std::string& html) {
  return html.empty() ? "" : fmt::format("<h2>{}</h2>\n{}", title, html);
}

std::string gpus_html(const Results& results) {
  const auto shares = shares_of_best(results);
  if (shares.empty()) return "";
  // Shorter names first, so that 10 follows 9.
  std::set<std::pair<size_t, std::string>> gpus;
  for (const auto& [bench, by_gpu] : shares) {
    for (const auto& [gpu, share] : by_gpu) gpus.emplace(gpu.size(), gpu);
  }
  Table table{{"bench"}};
  for (const auto& [length, gpu] : gpus) table.header.push_back("GPU " + gpu);
  Series dots{"a bench", Series::Form::dots, Tone::good};
  for (const auto& [bench, by_gpu] : shares) {
    Table::Row& row = table.rows.emplace_back(Table::Row{bench});
    for (const auto& [length, gpu] : gpus) {
      if (by_gpu.contains(gpu))
        dots.points.push_back(
            {static_cast<double>(row.size() - 1), 100 * by_gpu.at(gpu), fmt::format("{} on GPU {}", bench, gpu)});
      row.push_back(by_gpu.contains(gpu) ? fmt::format("{:.1f}%", 100 * by_gpu.at(gpu)) : "");
    }
  }
  return Plot{"Median rate against the best GPU's", "GPU", "%", true, {}, {dots}}.html() + table.html();
}

std::string steadiness_html(const Results& results) {
  Series passed{"passed", Series::Form::dots, Tone::good}, others{"did not pass", Series::Form::dots, Tone::bad};
  for (const BenchResult& bench : results.benches) {
    if (std::isnan(bench.peak_memory_mb + bench.deviation)) continue;
    (bench.status() == "passed" ? passed : others)
        .points.push_back({bench.peak_memory_mb / 1024, 100 * bench.deviation, bench.name});
  }
  if (passed.points.empty() && others.points.empty()) return "";
  return Plot{
      "Each bench's steadiness and memory", "peak memory, GB", "deviation of its rates, %", false, {}, {passed, others}}
      .html();
}

std::string errors_html(const Results& results) {
  std::string html;
  for (const ProcessRecord& record : results.unsound) {
    if (record.ending == ProcessRecord::Ending::skipped) continue;
    std::string log;
    for (const std::string& line : record.last_lines) log += line.ends_with('\n') ? line : line + "\n";
    html += fmt::format("<details><summary>{}{}: {}</summary><pre>{}</pre></details>\n",
                        record.counts() ? key_html(Tone::bad, "failed") : key_html(Tone::doubtful, "cut"),
                        xml_text(record.file.filename().string()), xml_text(one_line(record.cause).substr(0, 200)),
                        xml_text(log + record.cause));
  }
  return html;
}

}  // namespace

std::string report_page(const Results& results) {
  std::string headers;
  for (const Table& header : headers_of(results)) headers += header.html();
  for (const System& system : results.headers.empty() ? results.systems : std::vector<System>())
    headers += table_of(system).html();
  const Table scores{
      {"Failure rate", "Score"},
      {{failure_rate_text(results), score_text(results) + (is_complete(results) ? "" : " (incomplete)")}}};
  const Table details = details_of(results), other = other_work_of(results);
  std::string findings;
  for (const std::string& finding : findings_of(results)) findings += "<p>" + xml_text(finding) + "</p>\n";
  return html_page("Benchmark results",
                   headers + section("Scores", scores.html() + findings) +
                       section("Breakdown", breakdown_of(results).html() + (other.rows.empty() ? "" : other.html()) +
                                                steadiness_html(results)) +
                       section("Details", details.header.size() > 1 ? details.html() : "") +
                       section("GPUs", gpus_html(results)) + section("Errors", errors_html(results)));
}

}  // namespace scoria::bench
