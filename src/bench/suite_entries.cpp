#include "bench/suite_entries.h"

#include <algorithm>

#include "base/error.h"
#include "data/row_text.h"

namespace scoria::bench {
namespace {

constexpr int kDeepest = 50, kMostFiles = 1000;
constexpr std::string_view kTiny = "tiny.";

// Its own keys prevail, but tags add up.
Entry over(Entry own, Entry below) {
  if (own.contains("tags") && below.contains("tags")) {
    std::vector<std::string>& tags = own.at("tags").entries;
    for (const std::string& tag : below.at("tags").entries) {
      if (std::ranges::count(tags, tag) == 0) tags.push_back(tag);
    }
  }
  own.merge(below);
  return own;
}

Entry at_size(Entry entry, bool is_tiny) {
  Entry of_tiny;
  for (const auto& [key, setting] : entry) {
    if (is_tiny && key.starts_with(kTiny)) of_tiny[key.substr(kTiny.size())] = setting;
  }
  std::erase_if(entry, [](const auto& setting) { return setting.first.starts_with(kTiny); });
  return over(std::move(of_tiny), std::move(entry));
}

class SuiteReader {
 public:
  // A later file's keys prevail, and those of the file itself over all that it includes.
  void read(const Path& file, int depth) {
    if (depth > kDeepest) refuse("{}: it includes itself", file.string());
    if (++files_read_ > kMostFiles) refuse("{}: the suite includes more than {} files", file.string(), kMostFiles);
    const std::map<std::string, YamlValue> values = read_flat_yaml(file);
    if (values.contains("include")) {
      for (const std::string& name : values.at("include").entries) read(file.parent_path() / name, depth + 1);
    }
    for (const auto& [key, value] : values) {
      if (key == "include") continue;
      const Setting setting{value, file};
      if (key == value.section)
        refuse("{}: the bench {} must have keys of its own", setting.place(), quoted_excerpt(key));
      entries_[value.section][key.substr(value.section.size() + 1)] = setting;
    }
  }

  std::map<std::string, Entry> resolved(bool is_tiny) const {
    const Entry of_all = entries_.contains("*") ? at_size(entries_.at("*"), is_tiny) : Entry();
    std::map<std::string, Entry> result;
    for (const auto& [name, own] : entries_) {
      if (name == "*") continue;
      Entry entry = over(of_all, at_size(inherited(name, 0), is_tiny));
      if (entry.empty() && !name.starts_with('_'))
        refuse("{}: the bench {} has keys only under tiny", own.begin()->second.place(), quoted_excerpt(name));
      if (!name.starts_with('_')) result[name] = std::move(entry);
    }
    return result;
  }

 private:
  Entry inherited(const std::string& name, int depth) const {
    const Entry& entry = entries_.at(name);
    if (!entry.contains("inherits")) return entry;
    const Setting& parent = entry.at("inherits");
    if (!entries_.contains(parent.text))
      refuse("{}: there is no bench {} to inherit from", parent.place(), quoted_excerpt(parent.text));
    if (depth > kDeepest) refuse("{}: {} inherits from itself", parent.place(), quoted_excerpt(name));
    return over(entry, inherited(parent.text, depth + 1));
  }

  std::map<std::string, Entry> entries_;
  int files_read_ = 0;
};

}  // namespace

std::map<std::string, Entry> read_entries(const Path& file, bool is_tiny) {
  SuiteReader reader;
  reader.read(file, 0);
  return reader.resolved(is_tiny);
}

}  // namespace scoria::bench
