#pragma once

#include <map>
#include <string>

#include "base/files.h"

namespace scoria::bench {

// By name, from a suite file with milabench's `include`, `inherits` and `*`. Refuses a broken one, with the line.
std::map<std::string, double> enabled_weights(const Path& file);

}  // namespace scoria::bench
