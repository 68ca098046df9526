#include "interop/milabench/results.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/statistics.h"
#include "interop/milabench/suite.h"

namespace scoria::milabench {
namespace {

namespace fs = std::filesystem;
using Values = std::vector<double>;

// Sorted, and from five values on without the least and the greatest.
Values trimmed_values(Values values) {
  std::ranges::sort(values);
  return values.size() < 5 ? values : Values(values.begin() + 1, values.end() - 1);
}

void append(Values& to, const Values& more) { to.insert(to.end(), more.begin(), more.end()); }

void add_rates(const std::vector<const ProcessRecord*>& counted, BenchResult& result) {
  Values all;
  std::map<std::string, Values> by_gpu;
  for (const ProcessRecord* record : counted) {
    append(all, record->rates);
    if (record->device && !record->rates.empty()) append(by_gpu[*record->device], record->rates);
  }
  all = trimmed_values(std::move(all));
  result.perf = mean_of(all);
  Values squares = all;
  for (double& value : squares) value = (value - result.perf) * (value - result.perf);
  result.deviation = std::sqrt(mean_of(squares)) / result.perf;
  result.sem = result.deviation / std::sqrt(all.size());
  double of_all_gpus = 0;
  for (const auto& [gpu, rates] : by_gpu) {
    const Values sorted = trimmed_values(rates);
    of_all_gpus += mean_of(sorted);
    result.median_rates[gpu] = median_of(sorted);
  }
  const double passed = 1 - static_cast<double>(result.failures) / static_cast<double>(result.processes);
  result.score = (of_all_gpus > 0 ? of_all_gpus : result.perf) * passed;
}

void add_samples(const std::vector<const ProcessRecord*>& counted, BenchResult& result) {
  std::map<std::string, Values> used;
  for (const ProcessRecord* record : counted) {
    for (const auto& [gpu, samples] : record->samples) {
      if (!samples.used_mb.empty()) append(used[gpu], samples.used_mb);
      if (!samples.watts.empty())
        result.joules = std::fmax(result.joules, 0) + mean_of(samples.watts) * record->seconds;
    }
  }
  for (const auto& [gpu, values] : used)
    result.peak_memory_mb = std::fmax(result.peak_memory_mb, trimmed_values(values).back());
}

void add_facts(const ProcessRecord& record, BenchResult& result) {
  result.units = std::max(result.units, record.units);
  result.other_work = std::max(result.other_work, record.other_work);
  WorkloadFacts& facts = result.workload;
  facts.precision = std::max(facts.precision, record.workload.precision);
  facts.batch = std::max(facts.batch, record.workload.batch);
  facts.peak_rate = std::max(facts.peak_rate, record.workload.peak_rate);
  facts.problems.insert(record.workload.problems.begin(), record.workload.problems.end());
}

// A file that two paths reach counts once.
std::set<Path> data_files(const std::vector<std::string>& paths) {
  std::set<Path> files;
  for (const std::string& path : paths) {
    bool has_any = false;
    const auto add = [&](const Path& file) {
      if (file.extension() != ".data" || file.filename().string().starts_with('.') || !fs::is_regular_file(file))
        return;
      files.insert(fs::canonical(file));
      has_any = true;
    };
    std::error_code error;
    if (!fs::exists(path, error)) refuse("{}: there is no such file or folder", path);
    add(path);
    std::ranges::for_each(fs::recursive_directory_iterator(path, error), add);
    if (!has_any)
      refuse("{}: there are no .data files here; an archive must be unpacked, and a table given alone", path);
  }
  return files;
}

}  // namespace

BenchResult result_of(const std::vector<ProcessRecord>& records) {
  using enum ProcessRecord::Ending;
  BenchResult result{.name = records[0].bench};
  std::vector<const ProcessRecord*> counted;
  for (const ProcessRecord& record : records) {
    if (record.counts()) counted.push_back(&record);
    add_facts(record, result);
    result.group = std::max(result.group, record.group);
    result.gpus = std::max(result.gpus, record.gpus);
    result.weight = std::max(result.weight, record.weight);
    result.failures += record.ending == failed ? 1 : 0;
    result.truncated += record.ending == truncated ? 1 : 0;
    result.skipped += record.ending == skipped ? 1 : 0;
    result.nan_losses += record.has_nan_loss ? 1 : 0;
  }
  result.processes = std::ssize(counted);
  add_rates(counted, result);
  add_samples(counted, result);
  return result;
}

std::string BenchResult::status() const {
  if (failures > 0) return "failed";
  if (truncated > 0) return "truncated";
  return processes > 0 ? "passed" : skipped > 0 ? "skipped" : "not run";
}

double Results::failure_rate() const {
  double failures = 0, processes = 0;
  for (const BenchResult& bench : benches) {
    failures += static_cast<double>(bench.failures);
    processes += static_cast<double>(bench.processes);
  }
  return processes > 0 ? failures / processes : NAN;
}

double Results::score() const {
  double logs = 0, weights = 0;
  for (const BenchResult& bench : benches) {
    logs += bench.is_scored() ? bench.weight * std::log1p(bench.score) : 0;
    weights += bench.processes > 0 || has_suite ? bench.weight : 0;
  }
  return weights > 0 ? std::exp(logs / weights) : NAN;
}

const BenchResult* Results::find(const std::string& name) const {
  const auto found = std::ranges::find(benches, name, &BenchResult::name);
  return found == benches.end() ? nullptr : &*found;
}

Results read_results(const std::vector<std::string>& paths) {
  std::error_code error;
  if (paths.size() == 1 && fs::is_regular_file(paths[0], error) && !paths[0].ends_with(".data")) {
    if (paths[0].find(".tar") != std::string::npos || paths[0].ends_with(".tgz"))
      refuse("{}: an archive; unpack it first", paths[0]);
    return {read_result_table(paths[0])};
  }
  Results results;
  std::map<std::string, std::vector<ProcessRecord>> by_bench;
  for (const Path& file : data_files(paths)) {
    ProcessRecord record = read_process_record(file);
    if (record.system && std::ranges::count(results.systems, *record.system) == 0)
      results.systems.push_back(*record.system);
    if (record.ending != ProcessRecord::Ending::passed) results.unsound.push_back(record);
    if (record.system) results.origins.insert(record.size.empty() ? "milabench" : "Scoria at size " + record.size);
    if (record.header.contains("host")) results.headers.try_emplace(to_text(record.header["host"]), record.header);
    results.lacks_weighted |= record.lacks_weighted;
    by_bench[record.bench].push_back(std::move(record));
  }
  for (const auto& [name, records] : by_bench) results.benches.push_back(result_of(records));
  std::ranges::stable_sort(results.benches, {}, &BenchResult::group);
  return results;
}

void apply_suite(const Path& file, Results& results) {
  std::set<std::string> started;
  for (const BenchResult& bench : results.benches) {
    if (bench.processes > 0) started.insert(bench.name);
  }
  std::map<std::string, double> weights = enabled_weights(file, started);
  results.has_suite = true;
  results.lacks_weighted = false;
  for (BenchResult& bench : results.benches) {
    const auto entry = weights.extract(bench.name);
    bench.weight = entry ? entry.mapped() : 0;
  }
  for (const auto& [name, weight] : weights) results.benches.push_back({.name = name, .weight = weight});
}

}  // namespace scoria::milabench
