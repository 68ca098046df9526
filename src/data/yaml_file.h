#pragma once

#include <map>
#include <string>

#include "base/files.h"

namespace scoria {

struct YamlValue {
  std::string text;  // Empty for null. A list's entries are joined by commas.
  int line = 0;
};

// By dotted key, as in "runner.epochs". Refuses a file that is not a YAML mapping, with the line.
std::map<std::string, YamlValue> read_flat_yaml(const Path& file);

}  // namespace scoria
