#include "report/junit.h"

#include <fmt/format.h>

#include <algorithm>

#include "report/escape.h"

namespace scoria::inline reporting {
namespace {

using enum JunitCase::Kind;

std::string element_of(const JunitCase& test, const std::string& suite) {
  std::string inside;
  for (const auto& [name, value] : test.properties)
    inside += fmt::format(R"(<property name="{}" value="{}"/>)", xml_text(name), xml_text(value));
  if (!inside.empty()) inside = "<properties>" + inside + "</properties>";
  if (test.kind == skipped) inside += fmt::format(R"(<skipped message="{}"/>)", xml_text(test.message));
  if (test.kind == failure || test.kind == error) {
    inside += fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", test.kind == error ? "error" : "failure",
                          xml_text(test.type), xml_text(test.message), xml_text(test.output));
  } else if (!test.output.empty()) {
    inside += fmt::format("<system-out>{}</system-out>", xml_text(test.output));
  }
  return fmt::format(R"(<testcase name="{}" classname="{}" time="{:.3f}">{}</testcase>)", xml_text(test.name),
                     xml_text(suite), test.seconds, inside);
}

}  // namespace

std::string junit_xml(const std::string& suite, const std::vector<JunitCase>& cases, double seconds) {
  const auto count = [&](JunitCase::Kind kind) { return std::ranges::count(cases, kind, &JunitCase::kind); };
  const std::string totals =
      fmt::format(R"(name="{}" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}")", xml_text(suite),
                  cases.size(), count(failure), count(error), count(skipped), seconds);
  std::string xml =
      fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n<testsuite {0}>\n", totals);
  for (const JunitCase& test : cases) xml += element_of(test, suite) + "\n";
  return xml + "</testsuite>\n</testsuites>\n";
}

}  // namespace scoria::inline reporting
