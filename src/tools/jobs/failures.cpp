#include "tools/jobs/failures.h"

#include <algorithm>
#include <array>
#include <regex>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "report/escape.h"

namespace scoria::jobs {
namespace {

constexpr size_t kLongestLine = 400, kMostLines = 2000;

bool tells_of_failure(const std::string& line) {
  constexpr std::array kWords{"error", "fail",  "assert", "exception", "fault",
                              "abort", "panic", "fatal",  "expected",  "not found"};
  const std::string lower = lower_case(line);
  return std::ranges::any_of(kWords, [&](const char* word) { return lower.find(word) != std::string::npos; });
}

std::string without_accidents(std::string line, const std::string& directory) {
  static const std::regex kAccidents(
      R"(0x[0-9a-fA-F]{5,}|\d{4}-\d\d-\d\d|\d+:\d\d:\d\d([.,]\d+)?|\d+(\.\d+)? *(ns|us|ms|s|secs?|seconds?|min)\b)"
      R"(|==\d+==|(pid|PID|process|Test)[ =:#]+\d+|^\d+ - |/tmp/[^ /:'"]*)");
  if (directory.size() > 1) line = replace_all(std::move(line), directory, "");
  line = std::regex_replace(line, kAccidents, "");
  // Columns are padded to fit those.
  std::erase(line, ' ');
  return line;
}

}  // namespace

void describe_failure(std::string_view log, const Path& directory, Attempt& attempt) {
  std::vector<std::string> lines;
  for (const std::string& line : split(printable(log), '\n')) {
    if (!trimmed(line).empty()) lines.emplace_back(trimmed(line).substr(0, kLongestLine));
  }
  std::vector<std::string> telling;
  std::ranges::copy_if(lines, std::back_inserter(telling), tells_of_failure);
  // Where a hung job's output stops is no reason to show.
  if (!lines.empty() && !attempt.timed_out) telling.push_back(lines.back());
  if (!telling.empty()) attempt.key_line = one_line(telling[0]);
  // But a hang tells of itself only by how far it came, so all of its output counts, and a silent one is like no other.
  const bool has_hung = attempt.timed_out || log.find("***Timeout") != std::string_view::npos;
  if (has_hung && lines.empty()) return;
  if (has_hung) telling = lines;
  // A set, since tests that run in parallel report in any order.
  std::set<std::string> marks;
  for (size_t i = telling.size() - std::min(telling.size(), kMostLines); i < telling.size(); ++i)
    marks.insert(without_accidents(telling[i], directory.string()));
  std::string all = attempt.ending + (has_hung ? std::to_string(lines.size()) : "");
  for (const std::string& mark : marks) all += "\n" + mark;
  attempt.signature = digest(all);
}

Baseline baseline_of(const std::vector<JobResult>& results) {
  Baseline baseline;
  for (const JobResult& result : results) {
    for (const Attempt& attempt : result.attempts) {
      if (result.status == kFailed && attempt.gpu_fault.empty() && !attempt.signature.empty())
        baseline[result.name].insert(attempt.signature);
    }
  }
  return baseline;
}

JobResult judged(const Job& job, std::vector<Attempt> attempts, const Baseline& baseline) {
  JobResult result{.name = job.name, .status = attempts.back().passed ? kPassed : kFailed};
  const auto own_failure = std::find_if(attempts.rbegin(), attempts.rend(), [](const Attempt& attempt) {
    return !attempt.passed && attempt.gpu_fault.empty();
  });
  if (own_failure != attempts.rend()) {
    const bool is_known = baseline.contains(job.name) && baseline.at(job.name).contains(own_failure->signature);
    result.failure_class = result.status == kPassed ? kFlaky
                           : job.is_unstable        ? kUnstable
                           : is_known               ? kBrokenTrunk
                                                    : kNew;
    result.reason = own_failure->ending + (own_failure->key_line.empty() ? "" : ": " + own_failure->key_line);
  } else if (!attempts[0].passed) {
    result.failure_class = kInfrastructure;
    result.reason = attempts[0].gpu_fault;
  }
  result.attempts = std::move(attempts);
  return result;
}

}  // namespace scoria::jobs
