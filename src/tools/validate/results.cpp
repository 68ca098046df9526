#include "tools/validate/results.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "base/formats.h"
#include "base/outputs.h"
#include "base/text.h"
#include "data/text_reader.h"
#include "report/escape.h"
#include "report/header.h"
#include "report/html.h"
#include "report/junit.h"
#include "report/table.h"
#include "tools/validate/commands.h"

namespace scoria::validate {

// JSON has no infinity.
void to_json(Json& json, const Errors& x) {
  const auto finite = [](double error) { return std::min(error, 1e30); };
  json = {{"loss", finite(x.loss)},
          {"grad_norm", finite(x.grad_norm)},
          {"gradient", finite(x.gradient)},
          {"weight", finite(x.weight)}};
}
void from_json(const Json& json, Errors& x) {
  x = {json.at("loss"), json.at("grad_norm"), json.at("gradient"), json.at("weight")};
}
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TestResult, name, status, reason, log, ngpu, seconds, errors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ValidationResults, suite, host, arch, precision, size, date, seconds, unfinished,
                                   tests)

void to_json(Json& json, const Validation& run) {
  json = static_cast<const ValidationResults&>(run);
  json.update({{"header", run.header}, {"is_emulated", run.is_emulated}});
}
void from_json(const Json& json, Validation& run) {
  run = {json.get<ValidationResults>(), json.value("header", Json()), json.value("is_emulated", false)};
}

namespace {

std::string precision_of(const Validation& run) { return run.precision + (run.is_emulated ? " (emulated)" : ""); }

std::string errors_text(const Errors& errors) {
  return fmt::format("loss {:.0e}, norm {:.0e}, gradients {:.0e}", errors.loss, errors.grad_norm, errors.gradient);
}

std::string cell_html(const TestResult& test) {
  const std::string key = key_html(test.status == "passed"   ? Tone::good
                                   : test.status == "failed" ? Tone::bad
                                                             : Tone::neutral,
                                   test.status);
  const std::string text = key + xml_text(test.status == "passed" ? errors_text(test.errors) : test.reason);
  return test.log.empty()
             ? text
             : fmt::format("<details><summary>{}</summary><pre>{}</pre></details>", text, xml_text(test.log));
}

// A row for each flavor, and a column for each machine and precision.
std::string table_html(const std::vector<const Validation*>& validations) {
  constexpr size_t kNames = 3;
  Table table{{"suite", "flavor", "devices"}};
  for (const Validation* run : validations) {
    const std::string heading = fmt::format("{}, {}, {} size", run->host, precision_of(*run), run->size);
    const size_t column = std::ranges::find(table.header, heading) - table.header.begin();
    if (column == table.header.size()) table.header.push_back(heading);
    for (const TestResult& test : run->tests) {
      const Table::Row names{xml_text(run->suite), xml_text(test.name), std::to_string(test.ngpu)};
      const auto found = std::ranges::find_if(
          table.rows, [&](const Table::Row& row) { return std::ranges::equal(std::span(row).first(kNames), names); });
      Table::Row& row = found != table.rows.end() ? *found : table.rows.emplace_back(names);
      row.resize(table.header.size());
      row[column] += "<div>" + cell_html(test) + "</div>";
    }
  }
  for (Table::Row& row : table.rows) {
    row.resize(table.header.size());
    std::replace(row.begin() + kNames, row.end(), std::string(), std::string("not run"));
  }
  return table.html_of_markup();
}

JunitCase junit_case(const Validation& run, const TestResult& test, bool is_merged) {
  using enum JunitCase::Kind;
  return {.name = is_merged ? fmt::format("{} {} {} {}/{}", run.arch, run.host, run.precision, run.suite, test.name)
                            : test.name,
          .seconds = test.seconds,
          .kind = test.status == "passed"   ? passed
                  : test.status == "failed" ? failure
                                            : skipped,
          .message = test.reason,
          .output = test.log,
          .properties = {{"arch", run.arch}, {"precision", run.precision}, {"errors", errors_text(test.errors)}}};
}

std::vector<Validation> validations_in(const Path& folder) {
  const Path file = folder / "results.json";
  try {
    const Json stored = read_json(file, kMostResultBytes);
    kValidationFormat.check(file, stored);
    return stored.at("validations");
  } catch (const Json::exception&) {
    refuse("{}: damaged, or not written by scoria validate", file.string());
  }
}

}  // namespace

std::string line_of(const TestResult& test) {
  return fmt::format("{:7} {}: {}", test.status, one_line(test.name),
                     test.status == "passed" ? errors_text(test.errors) : test.reason);
}

Outcome report(const std::vector<Validation>& validations, const Path& folder) {
  std::map<std::string, std::vector<const Validation*>> by_arch;
  std::map<std::string, int> counts;
  std::vector<JunitCase> cases;
  Json tests = Json::array();
  Table summary{{"architecture", "host", "suite", "precision", "passed", "failed", "skipped", "date"}};
  std::string failures, headers_text, headers_html;
  std::set<std::string> hosts;
  double seconds = 0;
  int unfinished = 0;
  for (const Validation& run : validations) {
    by_arch[run.arch].push_back(&run);
    if (const Table header = header_table(run.header); !header.rows.empty() && hosts.insert(run.host).second) {
      headers_text += header.text() + "\n";
      headers_html += header.html();
    }
    seconds += run.seconds;
    unfinished += run.unfinished;
    const auto count = [&](const char* status) {
      return std::to_string(std::ranges::count(run.tests, status, &TestResult::status));
    };
    summary.rows.push_back({run.arch, run.host, run.suite, precision_of(run), count("passed"), count("failed"),
                            count("skipped"), run.date});
    for (const TestResult& test : run.tests) {
      ++counts[test.status];
      cases.push_back(junit_case(run, test, validations.size() > 1));
      tests.emplace_back(test).update({{"suite", run.suite}, {"arch", run.arch}});
      tests.back().erase("log");
      if (test.status == "failed") failures += line_of(test) + "\n";
    }
  }
  std::string page =
      headers_html +
      "<p>A flavor passes if its losses, gradient norms and gradients match those of one device. The figures are its "
      "worst relative errors.</p>\n" +
      summary.html();
  for (const auto& [arch, runs] : by_arch) page += fmt::format("<h2>{}</h2>\n{}", xml_text(arch), table_html(runs));
  std::string error = counts["failed"] > 0 ? count_of(counts["failed"], "flavor") + " failed" : "";
  if (unfinished > 0) {
    error = fmt::format("interrupted before {}; the reports have those that had ended", count_of(unfinished, "flavor"));
  } else if (counts["passed"] + counts["failed"] == 0) {
    error =
        "every flavor was skipped, so nothing was checked; --list shows the devices that each needs, and --device cpu "
        "runs them on CPU ranks";
  }
  if (unfinished > 0 || (!error.empty() && counts["failed"] == 0))
    cases.push_back({.name = "(the run)", .kind = JunitCase::Kind::error, .message = error});
  Outcome outcome{headers_text + failures + summary.text() + (folder / "matrix.html").string() + "\n",
                  to_text({{"header", validations.size() == 1 ? validations[0].header : Json()},
                           {"tests", tests},
                           {"passed", counts["passed"]},
                           {"failed", counts["failed"]},
                           {"skipped", counts["skipped"]},
                           {"seconds", seconds}}),
                  error};
  outcome.try_to_write([&] {
    make_directories(folder);
    write_file(folder / "results.json", kValidationFormat.stamped({{"validations", validations}}));
    write_file(folder / "junit.xml", junit_xml("validate", cases, seconds));
    write_file(folder / "matrix.html", html_page("Validation", page));
  });
  return outcome;
}

Outcome merge_results(const std::vector<std::string>& folders, const Path& out) {
  std::vector<Validation> all;
  const auto add = [&](const Path& folder) {
    for (const Validation& run : validations_in(folder)) {
      if (std::ranges::none_of(all, [&](const Validation& known) { return Json(known) == Json(run); }))
        all.push_back(run);
    }
  };
  // What the folder holds already is not lost.
  if (std::error_code error; std::filesystem::exists(out / "results.json", error)) {
    add(out);
  } else {
    for (const char* name : kReportFiles) require_replaceable(out / name, "validation report");
  }
  std::ranges::for_each(folders, add);
  return report(all, out);
}

}  // namespace scoria::validate
