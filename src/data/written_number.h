#pragma once

#include <optional>
#include <string_view>

namespace scoria::inline data {

// As programs write it. One beyond a double's range becomes infinite or 0.
std::optional<double> plain_number(std::string_view text);

// A number as people write it, with `mark` ('.' or ',') before its fraction. The other mark, a space or an apostrophe
// may part groups of three digits. "nan" and "inf" are numbers too.
std::optional<double> written_number(std::string_view text, char mark);

}  // namespace scoria::inline data
