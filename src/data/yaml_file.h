#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline data {

struct YamlValue {
  std::string text;  // Empty for null. A list's entries are joined by commas, and a pair within it by a colon.
  int line = 0;
  std::string section;               // The outermost key, which may have dots of its own.
  std::vector<std::string> entries;  // Of a list. Another value is one entry, and null is none.
};

// By dotted key, as in "runner.epochs". Refuses a file that is not a YAML mapping, with the line.
std::map<std::string, YamlValue> read_flat_yaml(const Path& file);

// YAML 1.1's words, as Python's parser has them, and the 1 and 0 that Python takes for them.
std::optional<bool> yaml_truth(const std::string& text);

}  // namespace scoria::inline data
