#include "train/sets.h"

#include "base/error.h"

namespace scoria {

std::map<std::string, std::string> parse_sets(const std::vector<std::string>& sets) {
  std::map<std::string, std::string> hypers;
  for (const std::string& set : sets) {
    const size_t equals = set.find('=');
    if (equals == std::string::npos)
      refuse("--set {}: expected NAME=VALUE{}", set, set.ends_with(".cpp") ? "; put the recipe before --set" : "");
    hypers[set.substr(0, equals)] = set.substr(equals + 1);
  }
  return hypers;
}

}  // namespace scoria
