#pragma once

#include <map>
#include <string>

namespace scoria::inline reporting {

// Gauges in Prometheus's text format.
class Metrics {
 public:
  using Labels = std::map<std::string, std::string>;

  // A second value for the same name and labels is added to the first, since the format allows only one.
  void add(const std::string& name, const std::string& help, const Labels& labels, double value);
  std::string text() const;

 private:
  struct Gauge {
    std::string help;
    std::map<Labels, double> values;
  };
  std::map<std::string, Gauge> gauges_;
};

}  // namespace scoria::inline reporting
