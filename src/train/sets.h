#pragma once

#include <map>
#include <string>
#include <vector>

namespace scoria {

// The values of --set, by name. The last of a name counts.
std::map<std::string, std::string> parse_sets(const std::vector<std::string>& sets);

}  // namespace scoria
