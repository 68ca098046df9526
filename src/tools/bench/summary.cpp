#include "tools/bench/summary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/statistics.h"
#include "report/header.h"

namespace scoria::bench {
namespace {

constexpr double kMostFailureRate = 0.01;
// Healthy GPUs of one kind differ by a few percent.
constexpr double kStraggling = 0.9;
constexpr size_t kMostNamedFiles = 8;

std::string fixed(double value, int decimals, const char* unit = "") {
  return std::isnan(value) ? "-" : fmt::format("{:.{}f}{}", value, decimals, unit);
}

// A GPU straggles if it is behind the best in most benches, so that one noisy bench names none.
std::vector<std::string> stragglers_of(const Results& results) {
  std::map<std::string, std::vector<double>> by_gpu;
  for (const auto& [bench, shares] : shares_of_best(results)) {
    for (const auto& [gpu, share] : shares) by_gpu[gpu].push_back(share);
  }
  std::vector<std::string> findings;
  for (const auto& [gpu, shares] : by_gpu) {
    if (median_of(shares) >= kStraggling) continue;
    findings.push_back(fmt::format("GPU {} straggles, at {:.0f}% of the best one's rate, as the median of {} bench{}.",
                                   gpu, 100 * median_of(shares), shares.size(), shares.size() == 1 ? "" : "es"));
  }
  return findings;
}

std::vector<std::string> incomplete_benches(const Results& results) {
  std::vector<std::string> names;
  for (const BenchResult& bench : results.benches) {
    if (bench.weight > 0 && (bench.status() != "passed" || !bench.is_scored())) names.push_back(bench.name);
  }
  return names;
}

// A bench's processes are mostly skipped or cut short alike.
std::vector<std::string> left_out_of(const Results& results) {
  std::map<std::string, std::set<std::string>> by_cause;
  for (const ProcessRecord& record : results.unsound) {
    if (record.counts()) continue;
    const bool is_skipped = record.ending == ProcessRecord::Ending::skipped;
    const std::string cause = record.cause.substr(record.cause.starts_with("skipped: ") ? 9 : 0);
    by_cause[fmt::format("{}, and left out of n: {}", is_skipped ? "skipped" : "truncated", cause)].insert(
        is_skipped || cause == "it never started" ? record.bench : record.file.filename().string());
  }
  std::vector<std::string> findings;
  findings.reserve(by_cause.size());
  for (const auto& [cause, files] : by_cause) {
    std::vector<std::string> named(files.begin(), files.end());
    named.resize(std::min(files.size(), kMostNamedFiles));
    const std::string more =
        files.size() > named.size() ? fmt::format(" and {} more", files.size() - named.size()) : "";
    findings.push_back(fmt::format("{}{}: {}", fmt::join(named, ", "), more, cause));
  }
  return findings;
}

void drop_empty_columns(Table& table) {
  for (auto column = std::ssize(table.header) - 1; column > 0; --column) {
    if (std::ranges::any_of(table.rows, [&](const Table::Row& row) { return row[column] != "-"; })) continue;
    table.header.erase(table.header.begin() + column);
    for (Table::Row& row : table.rows) row.erase(row.begin() + column);
  }
}

}  // namespace

Table breakdown_of(const Results& results) {
  Table table{{"bench", "fail", "n", "ngpu", "perf", "sem%", "std%", "peak_memory", "score", "weight"}};
  for (const BenchResult& bench : results.benches) {
    if (bench.processes == 0) continue;
    table.rows.push_back({bench.name + (bench.other_work.empty() ? "" : " *"), std::to_string(bench.failures),
                          std::to_string(bench.processes), std::to_string(bench.gpus), fixed(bench.perf, 2),
                          fixed(100 * bench.sem, 1, "%"), fixed(100 * bench.deviation, 1, "%"),
                          fixed(bench.peak_memory_mb, 0), fixed(bench.score, 2), fixed(bench.weight, 2)});
  }
  return table;
}

Table details_of(const Results& results) {
  Table table{{"bench", "perf in", "precision", "batch", "of peak", "energy, kJ"}};
  for (const BenchResult& bench : results.benches) {
    if (bench.processes == 0) continue;
    const WorkloadFacts& facts = bench.workload;
    const auto or_dash = [](const std::string& text) { return text.empty() ? "-" : text; };
    table.rows.push_back({bench.name, or_dash(bench.units), or_dash(facts.precision),
                          facts.batch > 0 ? std::to_string(facts.batch) : "-",
                          fixed(100 * bench.share_of_peak(), 1, "%"), fixed(bench.joules / 1000, 1)});
  }
  drop_empty_columns(table);
  return table;
}

std::vector<Table> headers_of(const Results& results) {
  std::vector<Table> tables;
  tables.reserve(results.headers.size());
  for (const auto& [host, header] : results.headers) tables.push_back(header_table(header));
  return tables;
}

Table table_of(const System& system) {
  Table table{{},
              {{"cpu", system.cpu},
               {"n_cpu", std::to_string(system.cpus)},
               {"product", system.gpus > 0 ? system.product : "none"},
               {"n_gpu", std::to_string(system.gpus)}}};
  if (system.memory_mb > 0) table.rows.push_back({"memory", fixed(system.memory_mb, 1)});
  return table;
}

Table other_work_of(const Results& results) {
  Table table{{"* Other work than milabench's", "The difference"}};
  for (const BenchResult& bench : results.benches) {
    if (bench.processes > 0 && !bench.other_work.empty()) table.rows.push_back({bench.name, bench.other_work});
  }
  return table;
}

std::string score_text(const Results& results) {
  return std::isnan(results.score()) ? "none" : fmt::format("{:.2f}", results.score());
}

std::string overall_verdict(const Results& results) {
  if (results.failure_rate() > kMostFailureRate) return "FAIL";
  if (std::ranges::any_of(results.benches, [](const BenchResult& bench) { return bench.truncated > 0; }))
    return "INCOMPLETE";
  return std::isnan(results.failure_rate()) ? "FAIL" : "PASS";
}

std::string failure_rate_text(const Results& results) {
  return fmt::format("{} ({})", fixed(100 * results.failure_rate(), 2, "%"), overall_verdict(results));
}

bool is_complete(const Results& results) { return incomplete_benches(results).empty() && !results.lacks_weighted; }

std::map<std::string, std::map<std::string, double>> shares_of_best(const Results& results) {
  std::map<std::string, std::map<std::string, double>> shares;
  for (const BenchResult& bench : results.benches) {
    double best = 0;
    for (const auto& [gpu, rate] : bench.median_rates) best = std::max(best, rate);
    if (bench.median_rates.size() < 2 || bench.status() != "passed" || best <= 0) continue;
    for (const auto& [gpu, rate] : bench.median_rates) shares[bench.name][gpu] = rate / best;
  }
  return shares;
}

std::vector<std::string> findings_of(const Results& results) {
  std::vector<std::string> findings;
  if (const std::vector<std::string> names = incomplete_benches(results); !names.empty())
    findings.push_back(
        fmt::format("The score is incomplete. These weighted benches are missing from it, in whole or in part: {}.",
                    fmt::join(names, ", ")));
  if (results.lacks_weighted)
    findings.emplace_back("The score is incomplete: some weighted benches were not selected.");
  for (const std::string& origin : results.origins) {
    if (origin != "milabench")
      findings.push_back(
          fmt::format("These are results of {}. Their score cannot be compared with milabench's.", origin));
  }
  if (results.systems.size() > 1)
    findings.push_back(fmt::format("The files come from {} kinds of machine, and are pooled.", results.systems.size()));
  std::vector<std::string> not_run;
  for (const BenchResult& bench : results.benches) {
    if (bench.nan_losses > 0)
      findings.push_back(
          fmt::format("{}: the loss was not finite in {} of its processes.", bench.name, bench.nan_losses));
    for (const std::string& problem : bench.workload.problems) findings.push_back(bench.name + ": " + problem);
    if (bench.status() == "not run") not_run.push_back(bench.name);
  }
  std::ranges::move(left_out_of(results), std::back_inserter(findings));
  if (!not_run.empty()) findings.push_back(fmt::format("In the suite, but not run: {}.", fmt::join(not_run, ", ")));
  std::ranges::move(stragglers_of(results), std::back_inserter(findings));
  return findings;
}

}  // namespace scoria::bench
