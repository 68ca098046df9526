#pragma once

// The keys of a suite file's benches, after `include`, `inherits` and `*`.

#include <map>
#include <string>

#include "data/yaml_file.h"

namespace scoria::milabench {

struct Setting : YamlValue {
  Path file;
  int64_t order = 0;  // Among an entry's keys. One that replaces another keeps its place, as in Python's dict.

  std::string place() const { return file.string() + ":" + std::to_string(line); }
};

// By dotted key.
using Entry = std::map<std::string, Setting>;

// By name, less those that begin with `_`. With `is_tiny`, the keys under `tiny` replace the others.
std::map<std::string, Entry> read_entries(const Path& file, bool is_tiny);

}  // namespace scoria::milabench
