#include "bench/suite.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/written_number.h"
#include "data/yaml_file.h"

namespace scoria::bench {
namespace {

constexpr int kDeepest = 50;

struct Setting {
  std::string text, place;
};
// By dotted key.
using Entry = std::map<std::string, Setting>;

class Suite {
 public:
  // A later file's keys prevail, and those of the file itself over all that it includes.
  void read(const Path& file, int depth) {
    if (depth > kDeepest) refuse("{}: it includes itself", file.string());
    const std::map<std::string, YamlValue> values = read_flat_yaml(file);
    for (const std::string& name : split(values.contains("include") ? values.at("include").text : "", ','))
      read(file.parent_path() / name, depth + 1);
    for (const auto& [key, value] : values) {
      if (key == "include") continue;
      const std::string place = fmt::format("{}:{}", file.string(), value.line);
      if (key == value.section) refuse("{}: the bench {} must have keys of its own", place, quoted_excerpt(key));
      entries_[value.section][key.substr(value.section.size() + 1)] = {value.text, place};
    }
  }

  std::map<std::string, double> enabled_weights() const {
    std::map<std::string, double> weights;
    for (const auto& [name, own] : entries_) {
      if (name == "*") continue;
      Entry entry = entries_.contains("*") ? entries_.at("*") : Entry();
      entry.merge(inherited(name, 0));
      if (!name.starts_with('_') && is_enabled(entry)) weights[name] = weight_of(entry);
    }
    return weights;
  }

 private:
  Entry inherited(const std::string& name, int depth) const {
    Entry entry = entries_.at(name);
    if (!entry.contains("inherits")) return entry;
    const Setting& parent = entry.at("inherits");
    if (!entries_.contains(parent.text))
      refuse("{}: there is no bench {} to inherit from", parent.place, quoted_excerpt(parent.text));
    if (depth > kDeepest) refuse("{}: {} inherits from itself", parent.place, quoted_excerpt(name));
    entry.merge(inherited(parent.text, depth + 1));
    return entry;
  }

  static bool is_enabled(const Entry& entry) {
    if (!entry.contains("enabled")) return true;
    const Setting& given = entry.at("enabled");
    const std::optional<bool> truth = yaml_truth(given.text);
    if (!truth) refuse("{}: enabled must be true or false, not {}", given.place, quoted_excerpt(given.text));
    return *truth;
  }

  static double weight_of(const Entry& entry) {
    if (!entry.contains("weight")) return 0;
    const Setting& given = entry.at("weight");
    const double weight = written_number(given.text, '.').value_or(NAN);
    if (!std::isfinite(weight) || weight < 0)
      refuse("{}: a weight must be a number from 0, not {}", given.place, quoted_excerpt(given.text));
    return weight;
  }

  std::map<std::string, Entry> entries_;
};

}  // namespace

std::map<std::string, double> enabled_weights(const Path& file) {
  Suite suite;
  suite.read(file, 0);
  return suite.enabled_weights();
}

}  // namespace scoria::bench
