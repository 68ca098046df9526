#pragma once

#include <string>
#include <string_view>

namespace scoria::inline data {

// Empty if `text` is not base64.
std::string from_base64(std::string_view text);
std::string to_base64(std::string_view bytes);

}  // namespace scoria::inline data
