#include "report/prometheus.h"

#include <fmt/format.h>

#include "report/escape.h"

namespace scoria::inline reporting {
namespace {

std::string labels_text(const Metrics::Labels& labels) {
  std::string text;
  for (const auto& [name, value] : labels) {
    text += fmt::format("{}{}=\"", text.empty() ? '{' : ',', name);
    for (const char letter : one_line(value))
      text += fmt::format("{}{}", letter == '"' || letter == '\\' ? "\\" : "", letter);
    text += '"';
  }
  return text.empty() ? "" : text + '}';
}

}  // namespace

void Metrics::add(const std::string& name, const std::string& help, const Labels& labels, double value) {
  gauges_[name].help = help;
  gauges_[name].values[labels] += value;
}

std::string Metrics::text() const {
  std::string text;
  for (const auto& [name, gauge] : gauges_) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} gauge\n", name, gauge.help);
    for (const auto& [labels, value] : gauge.values) text += fmt::format("{}{} {}\n", name, labels_text(labels), value);
  }
  return text;
}

}  // namespace scoria::inline reporting
