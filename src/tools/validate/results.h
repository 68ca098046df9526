#pragma once

#include <array>

#include "base/outcome.h"
#include "tools/validate/comparison.h"

namespace scoria::validate {

struct TestResult {
  std::string name, status, reason, log;
  int ngpu = 0;
  double seconds = 0;
  Errors errors;
};

constexpr std::array kReportFiles{"results.json", "junit.xml", "matrix.html"};

// One suite on one machine.
struct ValidationResults {
  std::string suite, host, arch, precision, size, date;
  double seconds = 0;
  int unfinished = 0;  // Flavors that an interrupt left undone.
  std::vector<TestResult> tests;
};

// A stored one may lack these.
struct Validation : ValidationResults {
  Json header;
  bool is_emulated = false;  // Its precision.
};

// "passed", "failed" or "skipped", with the reason, or with the errors if it passed.
std::string line_of(const TestResult& test);
// Writes results.json, junit.xml and matrix.html, and gives what the command shows.
Outcome report(const std::vector<Validation>& validations, const Path& folder);

}  // namespace scoria::validate
