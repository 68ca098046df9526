#include "interop/milabench/suite_entries.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "base/error.h"
#include "data/row_text.h"
#include "data/text_reader.h"

namespace scoria::milabench {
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
  int64_t next = 0;
  for (const auto& [key, setting] : below) next = std::max(next, setting.order + 1);
  for (auto& [key, setting] : own) setting.order = below.contains(key) ? below.at(key).order : next + setting.order;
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

// Numbers the dotted keys as they are written. read_flat_yaml has passed the file, so its aliases are few.
void number_keys(const YAML::Node& mapping, const std::string& prefix, std::map<std::string, int64_t>& numbers) {
  for (const auto& entry : mapping) {
    const bool merges = entry.first.Scalar() == "<<";
    const std::string key = prefix + entry.first.Scalar();
    if (entry.second.IsMap()) {
      number_keys(entry.second, merges ? prefix : key + ".", numbers);
    } else if (merges && entry.second.IsSequence()) {
      for (const YAML::Node& merged : entry.second) number_keys(merged, prefix, numbers);
    } else {
      numbers.try_emplace(key, std::ssize(numbers));
    }
  }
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
    std::map<std::string, int64_t> numbers;
    number_keys(YAML::Load(read_text(file, kMostYamlBytes)), "", numbers);
    for (const auto& [key, value] : values) {
      if (key == "include") continue;
      Setting setting{value, file, keys_read_ + numbers[key]};
      if (key == value.section)
        refuse("{}: the bench {} must have keys of its own", setting.place(), quoted_excerpt(key));
      Entry& entry = entries_[value.section];
      const std::string inner = key.substr(value.section.size() + 1);
      if (entry.contains(inner)) setting.order = entry.at(inner).order;
      entry[inner] = setting;
    }
    keys_read_ += std::ssize(numbers);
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
  int64_t keys_read_ = 0;
};

}  // namespace

std::map<std::string, Entry> read_entries(const Path& file, bool is_tiny) {
  SuiteReader reader;
  reader.read(file, 0);
  return reader.resolved(is_tiny);
}

}  // namespace scoria::milabench
