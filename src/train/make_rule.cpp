#include "train/make_rule.h"

#include "base/error.h"

namespace scoria::inline train {

std::vector<std::string> prerequisites(std::string_view rule) {
  const size_t colon = rule.find(':');
  if (colon == std::string_view::npos || rule.find('\0') != std::string_view::npos)
    fail("the compiler's list of the recipe's headers is not a make rule");
  std::vector<std::string> names(1);
  for (size_t i = colon + 1; i < rule.size(); ++i) {
    const std::string_view two = rule.substr(i, 2);
    if (two == "\\ " || two == "\\#" || two == "$$") {
      names.back() += rule[++i];
    } else if (rule[i] == ' ' || rule[i] == '\n' || two == "\\\n") {
      names.emplace_back();
    } else {
      names.back() += rule[i];
    }
  }
  std::erase(names, "");
  return names;
}

}  // namespace scoria::inline train
