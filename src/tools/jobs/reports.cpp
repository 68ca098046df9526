#include "tools/jobs/reports.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/formats.h"
#include "base/text.h"
#include "report/escape.h"
#include "report/header.h"
#include "report/html.h"
#include "report/junit.h"
#include "report/table.h"
#include "tools/jobs/journal.h"

namespace scoria::jobs {
namespace {

// GitHub refuses a summary of more than 1 MB.
constexpr size_t kMostRows = 300, kMostExcerpts = 20, kMostJunitLogs = 1000;

// Those that fail the run come first, then the rest that have a class.
std::vector<const JobResult*> by_urgency(const std::vector<JobResult>& results) {
  std::vector<const JobResult*> sorted;
  sorted.reserve(results.size());
  for (const JobResult& result : results) sorted.push_back(&result);
  std::ranges::stable_sort(sorted, std::greater(), [](const JobResult* result) {
    return std::tuple(result->fails_the_run(), !result->failure_class.empty(), result->status == kSkipped);
  });
  return sorted;
}

Table table_of(const std::vector<JobResult>& results, size_t most_rows, bool only_with_class) {
  Table table{{"Job", "Status", "Class", "Attempts", "Time", "Reason"}};
  size_t left_out = 0;
  for (const JobResult* result : by_urgency(results)) {
    if (only_with_class && result->failure_class.empty()) break;
    if (table.rows.size() >= most_rows && ++left_out > 0) continue;
    table.rows.push_back({result->name, result->status, result->failure_class, std::to_string(result->attempts.size()),
                          format_duration(result->seconds()), result->reason});
  }
  if (left_out > 0) table.rows.push_back({fmt::format("and {} more", left_out), "", "", "", "", "see results.json"});
  return table;
}

// The end of the last failed attempt's log.
std::string excerpt_of(const RunReport& run, const JobResult& result, size_t bytes) {
  const auto failed =
      std::find_if(result.attempts.rbegin(), result.attempts.rend(), [](const Attempt& one) { return !one.passed; });
  if (failed == result.attempts.rend()) return "";
  // More is read, so that the cut leaves no part of a secret unrecognized.
  std::string tail = run.secrets.at(result.name).masked(read_tail(run.folder / failed->log, 2 * bytes));
  if (tail.size() < bytes) return tail;
  return fmt::format("[the start is in {}]\n{}", failed->log, tail.substr(tail.size() - bytes));
}

std::string junit_of(const RunReport& run) {
  using enum JunitCase::Kind;
  std::vector<JunitCase> cases;
  size_t logs = 0;
  for (const JobResult& result : run.results) {
    JunitCase& test =
        cases.emplace_back(JunitCase{result.name, result.seconds(), passed, result.failure_class, result.reason});
    // A gate that reads this file must agree with the exit status, so an excused failure counts as skipped.
    if (result.status != kPassed)
      test.kind = !result.fails_the_run() ? skipped : result.could_not_run() ? error : failure;
    if (result.status == kFailed && test.kind == skipped) test.message = result.failure_class + ": " + result.reason;
    if (result.failure_class.empty()) continue;
    test.properties = {{"class", result.failure_class}, {"attempts", std::to_string(result.attempts.size())}};
    if (++logs <= kMostJunitLogs) test.output = excerpt_of(run, result, 16 << 10);
  }
  if (run.unfinished > 0)
    cases.push_back({"(the run)", 0, error, kInfrastructure, "interrupted before " + count_of(run.unfinished, "job")});
  if (const std::string gap = run.gap(); !gap.empty()) cases.push_back({"(the run)", 0, error, "unchecked", gap});
  return junit_xml(run.title, cases, run.seconds);
}

std::string summary_of(const RunReport& run) {
  std::string text =
      fmt::format("# {} {}\n\n{}\n{}, in {}.\n\n{}", markdown_text(run.title), run.passes() ? "passed" : "failed",
                  markdown_block(header_table(run.header).text()), run.tally(), format_duration(run.seconds),
                  table_of(run.results, kMostRows, false).markdown());
  if (const std::string gap = run.gap(); !gap.empty()) text += fmt::format("\nIt failed since {}.\n", gap);
  size_t excerpts = 0;
  for (const JobResult* result : by_urgency(run.results)) {
    if (result->failure_class.empty() || ++excerpts > kMostExcerpts) break;
    if (const std::string excerpt = excerpt_of(run, *result, 4 << 10); !excerpt.empty())
      text += fmt::format("\n## {} ({})\n\n{}", markdown_text(result->name), result->failure_class,
                          markdown_block(excerpt));
  }
  return text;
}

std::string timeline_of(const RunReport& run) {
  std::vector<TimelineBar> bars;
  for (const JobResult& result : run.results) {
    for (const Attempt& attempt : result.attempts) {
      const Tone tone = attempt.passed               ? Tone::good
                        : !attempt.gpu_fault.empty() ? Tone::neutral
                        : result.fails_the_run()     ? Tone::bad
                                                     : Tone::doubtful;
      const std::string detail = fmt::format("{} after {}", attempt.ending, format_duration(attempt.seconds));
      for (const std::string& slot : attempt.slots.empty() ? std::vector<std::string>{"no GPU"} : attempt.slots)
        bars.push_back({slot, result.name, detail, attempt.started, attempt.seconds, tone});
    }
  }
  const std::string legend = legend_html({{Tone::good, "passed"},
                                          {Tone::bad, "failed"},
                                          {Tone::doubtful, "failed, and excused"},
                                          {Tone::neutral, "sick GPU"}});
  return html_page(run.title, header_table(run.header).html() +
                                  fmt::format("<p>{}, in {}.</p>\n{}{}{}", run.tally(), format_duration(run.seconds),
                                              timeline_html(run.slots, bars), legend,
                                              table_of(run.results, SIZE_MAX, false).html()));
}

}  // namespace

std::string RunReport::gap() const {
  if (unfinished > 0 || std::ranges::any_of(results, &JobResult::fails_the_run)) return "";
  const bool has_passes = std::ranges::count(results, kPassed, &JobResult::status) > 0;
  const auto blocked = std::ranges::count_if(results, [&](const JobResult& result) {
    return result.blocker_class == kBrokenTrunk || (!result.blocker_class.empty() && !has_passes);
  });
  if (blocked > 0) return count_of(blocked, "job") + " could not run for a failure that is itself excused";
  const bool has_only_skips = std::ranges::count(results, kSkipped, &JobResult::status) == std::ssize(results);
  return has_only_skips && !may_skip_all ? "every job was skipped, so nothing was checked" : "";
}

bool RunReport::passes() const {
  return unfinished == 0 && std::ranges::none_of(results, &JobResult::fails_the_run) && gap().empty();
}

std::string RunReport::tally() const {
  std::vector<std::string> parts;
  for (const char* status : {kPassed, kFailed, kSkipped}) {
    std::vector<std::string> classes;
    for (const char* name : {kNew, kFlaky, kBrokenTrunk, kUnstable, kInfrastructure}) {
      const auto count = std::ranges::count_if(
          results, [&](const JobResult& one) { return one.status == status && one.failure_class == name; });
      if (count > 0) classes.push_back(fmt::format("{} {}", count, name));
    }
    const auto count = std::ranges::count(results, status, &JobResult::status);
    if (count > 0 || parts.empty())
      parts.push_back(
          fmt::format("{} {}{}", count, status, classes.empty() ? "" : fmt::format(" ({})", fmt::join(classes, ", "))));
  }
  if (unfinished > 0) parts.push_back(fmt::format("{} not run yet", unfinished));
  return fmt::format("{}", fmt::join(parts, ", "));
}

Json RunReport::json() const {
  return {{"format", kJobsRunFormat.number}, {"ok", passes()}, {"header", header},
          {"out", folder.string()},          {"slots", slots}, {"seconds", seconds},
          {"unfinished", unfinished},        {"jobs", results}};
}

std::string RunReport::text() const {
  const Table table = table_of(results, 50, true);
  return header_table(header).text() + fmt::format("\n{}{}, in {}\nLogs and reports are in {}\n",
                                                   table.rows.empty() ? "" : table.text() + "\n", tally(),
                                                   format_duration(seconds), folder.string());
}

void RunReport::write_files() const {
  write_file(folder / "results.json", to_text(json()) + "\n");
  write_file(folder / "junit.xml", junit_of(*this), false);
  write_file(folder / "summary.md", summary_of(*this), false);
  write_file(folder / "timeline.html", timeline_of(*this), false);
}

}  // namespace scoria::jobs
