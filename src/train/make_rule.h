#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace scoria::inline train {

// The prerequisites of the one rule that -MMD writes, with make's escapes undone.
std::vector<std::string> prerequisites(std::string_view rule);

}  // namespace scoria::inline train
