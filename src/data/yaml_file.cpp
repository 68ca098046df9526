#include "data/yaml_file.h"

#include <fmt/ranges.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include "base/error.h"
#include "base/text.h"
#include "data/text_reader.h"

namespace scoria::inline data {
namespace {

// Aliases can make a small file stand for a huge one, or an endless one.
constexpr size_t kMostKeys = 10000, kLongestKey = 1000;

class Flattener {
 public:
  explicit Flattener(const Path& file) : file_(file) {}

  void add(const YAML::Node& mapping, const std::string& prefix) {
    if (++visits_ > kMostKeys || prefix.size() > kLongestKey) refuse("{}: it has too many keys", file_.string());
    // What `<<` merges in gives way to the mapping's own keys.
    for (const bool merges : {true, false}) {
      for (const auto& entry : mapping) {
        if ((entry.first.Scalar() == "<<") != merges) continue;
        const std::string key = prefix + entry.first.Scalar();
        if (prefix.empty() && !merges) section_ = key;
        if (entry.second.IsMap()) {
          add(entry.second, merges ? prefix : key + ".");
        } else if (merges && entry.second.IsSequence()) {
          merge_list(entry.second, prefix);
        } else {
          const std::vector<std::string> entries = entries_of(entry.second, key);
          values[key] = {fmt::format("{}", fmt::join(entries, ",")), entry.first.Mark().line + 1, section_, entries};
        }
      }
    }
  }

  std::map<std::string, YamlValue> values;

 private:
  // An earlier mapping wins over a later one.
  void merge_list(const YAML::Node& list, const std::string& prefix) {
    for (size_t i = list.size(); i-- > 0;) {
      if (!list[i].IsMap()) refuse("{}:{}: << merges only mappings", file_.string(), list.Mark().line + 1);
      add(list[i], prefix);
    }
  }

  void count(const std::string& text) {
    constexpr size_t kBytesOfAnEntry = 64;
    bytes_ += kBytesOfAnEntry + text.size();
    if (bytes_ > kMostSettingsBytes)
      refuse("{}: its aliases stand for more than {} MB", file_.string(), kMostSettingsBytes >> 20);
  }

  static std::string text_of(const YAML::Node& entry) {
    if (entry.IsScalar()) return entry.Scalar();
    const bool is_pair = entry.IsSequence() && entry.size() == 2 && entry[0].IsScalar() && entry[1].IsScalar();
    return is_pair ? entry[0].Scalar() + ":" + entry[1].Scalar() : "[...]";
  }

  std::vector<std::string> entries_of(const YAML::Node& node, const std::string& key) {
    count(key);
    std::vector<std::string> entries;
    if (node.IsScalar()) count(entries.emplace_back(node.Scalar()));
    for (const YAML::Node& entry : node) count(entries.emplace_back(text_of(entry)));
    return entries;
  }

  const Path& file_;
  size_t visits_ = 0, bytes_ = 0;
  std::string section_;
};

}  // namespace

std::optional<bool> yaml_truth(const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::map<std::string, YamlValue> read_flat_yaml(const Path& file) {
  const std::string text = read_text(file, kMostYamlBytes);
  try {
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap()) refuse("{}: expected YAML with keys and their values", file.string());
    Flattener flattener(file);
    flattener.add(root, "");
    return std::move(flattener.values);
  } catch (const YAML::DeepRecursion& error) {
    refuse("{}:{}: nested too deeply", file.string(), error.mark.line + 1);
  } catch (const YAML::Exception& error) {
    const char* hint = text.find("\n\t") != std::string::npos ? "; it must be indented with spaces, not tabs"
                       : text.find("\u00a0") != std::string::npos
                           ? "; the file has no-break spaces, which are not spaces to YAML"
                           : "";
    refuse("{}:{}: not valid YAML: {}{}", file.string(), error.mark.line + 1, error.msg, hint);
  }
}

}  // namespace scoria::inline data
