// Sets runs beside the first, on the benches that have a score in both. Totals cannot be compared so, since a bench
// that is missing from one moves its total more than any speed does.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/console.h"
#include "base/error.h"
#include "base/json.h"
#include "interop/milabench/results.h"
#include "report/escape.h"
#include "report/table.h"
#include "tools/bench/commands.h"

namespace scoria::bench {

using namespace milabench;

namespace {

struct Ratio {
  double logarithm = 0, variance = 0;

  double value() const { return std::exp(logarithm); }
  // Of the 95% interval; `side` is -1 or 1.
  double bound(double side) const { return std::exp(logarithm + side * 1.96 * std::sqrt(variance)); }

  std::string text() const {
    return std::isnan(variance) ? fmt::format("{:.3f}", value())
                                : fmt::format("{:.3f} ({:.3f} to {:.3f})", value(), bound(-1), bound(1));
  }
  Json json() const { return {{"ratio", value()}, {"low", bound(-1)}, {"high", bound(1)}}; }
};

struct Comparison {
  std::map<std::string, Ratio> ratios;
  Ratio overall;
  int64_t counted = 0;
  std::vector<std::string> broken, absent;  // Of the baseline's scored benches.
  std::vector<std::string> resized;
};

Comparison compare_two(const Results& baseline, const Results& run) {
  Comparison comparison;
  bool has_weights = false;
  for (const BenchResult& before : baseline.benches) {
    if (!before.is_scored()) continue;
    const BenchResult* after = run.find(before.name);
    if (after == nullptr || after->status() == "skipped") {
      comparison.absent.push_back(before.name);
      continue;
    }
    const bool is_unsound = after->status() != "passed" || after->nan_losses > 0;
    if (!after->is_scored() || (is_unsound && before.status() == "passed" && before.nan_losses == 0))
      comparison.broken.push_back(before.name);
    if (!after->is_scored()) continue;
    if (before.gpus != after->gpus || (!before.median_rates.empty() && !after->median_rates.empty() &&
                                       before.median_rates.size() != after->median_rates.size()))
      comparison.resized.push_back(before.name);
    comparison.ratios[before.name] = {std::log(after->score / before.score),
                                      before.sem * before.sem + after->sem * after->sem};
    has_weights |= before.weight > 0;
  }
  double weights = 0;
  for (const auto& [name, ratio] : comparison.ratios) {
    const double weight = has_weights ? baseline.find(name)->weight : 1;
    if (weight == 0) continue;
    comparison.overall.logarithm += weight * ratio.logarithm;
    comparison.overall.variance += weight * weight * ratio.variance;
    weights += weight;
    ++comparison.counted;
  }
  comparison.overall = {comparison.overall.logarithm / weights, comparison.overall.variance / (weights * weights)};
  return comparison;
}

Table side_by_side(const std::vector<Results>& runs, const std::vector<Comparison>& comparisons) {
  Table table{{"bench", "weight", "score 1"}};
  for (size_t run = 2; run <= runs.size(); ++run)
    table.header.insert(table.header.end(), {fmt::format("score {}", run), "ratio (95% interval)"});
  for (const BenchResult& bench : runs[0].benches) {
    if (std::ranges::none_of(comparisons, [&](const Comparison& one) { return one.ratios.contains(bench.name); }))
      continue;
    Table::Row& row = table.rows.emplace_back(
        Table::Row{bench.name, fmt::format("{:.2f}", bench.weight), fmt::format("{:.2f}", bench.score)});
    for (size_t i = 0; i < comparisons.size(); ++i) {
      const bool is_shared = comparisons[i].ratios.contains(bench.name);
      row.push_back(is_shared ? fmt::format("{:.2f}", runs[i + 1].find(bench.name)->score) : "-");
      row.push_back(is_shared ? comparisons[i].ratios.at(bench.name).text() : "");
    }
  }
  return table;
}

std::string verdict_text(const Comparison& comparison, size_t run) {
  std::string text = fmt::format("\nRun {} against run 1: {}, the geometric mean over {} shared bench{}\n", run,
                                 comparison.overall.text(), comparison.counted, comparison.counted == 1 ? "" : "es");
  for (const auto& [label, names] : {std::pair{"Sound only in run 1", &comparison.broken},
                                     {"Run only in run 1", &comparison.absent},
                                     {"On another number of GPUs", &comparison.resized}}) {
    if (!names->empty()) text += one_line(fmt::format("{}: {}", label, fmt::join(*names, ", "))) + "\n";
  }
  return text;
}

// Their benches have the same names, but do other work. A table does not say where it is from.
void check_origins(const Results& baseline, const Results& run, const std::string& first, const std::string& path) {
  if (baseline.origins == run.origins) return;
  if (!baseline.origins.empty() && !run.origins.empty())
    refuse("{} has results of {}, and {} of {}; they cannot be compared", first, fmt::join(baseline.origins, " and "),
           path, fmt::join(run.origins, " and "));
  if (!baseline.origins.contains("milabench") && !run.origins.contains("milabench"))
    warn(
        "Scoria's results can be compared only with its own, at the same size; if the table is milabench's, the "
        "ratios mean nothing");
}

std::string shortfall_of(const Comparison& comparison, const std::string& run, double least) {
  if (!comparison.broken.empty())
    return fmt::format("{}: these ran in the baseline, but not here: {}", run, fmt::join(comparison.broken, ", "));
  if (comparison.overall.value() >= least) return "";
  return fmt::format("{}: it reaches {:.3f} of the baseline, and --fail-below asks for {}", run,
                     comparison.overall.value(), least);
}

}  // namespace

Outcome compare(const CompareOptions& options) {
  if (options.runs.size() < 2) refuse("name a baseline and at least one more run, as in scoria bench compare old new");
  if (options.fail_below && (!std::isfinite(*options.fail_below) || *options.fail_below <= 0))
    refuse("--fail-below {}: expected a ratio above 0, as in 0.95", *options.fail_below);
  std::vector<Results> runs;
  std::vector<Comparison> comparisons;
  Outcome outcome;
  std::string verdicts;
  Json result{{"baseline", options.runs[0]}, {"runs", Json::array()}};
  for (const std::string& path : options.runs) {
    runs.push_back(read_results({path}));
    outcome.text += fmt::format("Run {}: {}\n", runs.size(), one_line(path));
    if (runs.size() == 1) continue;
    check_origins(runs[0], runs.back(), options.runs[0], path);
    const Comparison& comparison = comparisons.emplace_back(compare_two(runs[0], runs.back()));
    if (comparison.ratios.empty() && comparison.broken.empty())
      refuse("{} and {} have no scored bench in common", options.runs[0], path);
    verdicts += verdict_text(comparison, runs.size());
    Json& entry = result["runs"].emplace_back(comparison.overall.json());
    entry.update({{"run", path},
                  {"counted", comparison.counted},
                  {"broken", comparison.broken},
                  {"absent", comparison.absent},
                  {"benches", Json::object()}});
    for (const auto& [name, ratio] : comparison.ratios) entry["benches"][name] = ratio.json();
    if (options.fail_below && outcome.error.empty())
      outcome.error = one_line(shortfall_of(comparison, path, *options.fail_below));
  }
  outcome.text += "\n" + side_by_side(runs, comparisons).text() + verdicts;
  outcome.json = to_text(result);
  return outcome;
}

}  // namespace scoria::bench
