#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace scoria {

// 1234567 as "1,234,567".
std::string with_commas(int64_t value);
// 1572864 as "1.5 MB", in units of 1024.
std::string format_bytes(uint64_t bytes);
// The choice within a few typing errors of `word`, or an empty string.
std::string closest_match(std::string_view word, const std::vector<std::string>& choices);

}  // namespace scoria
