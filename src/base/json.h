#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace scoria {

// Keeps keys in the order they were added.
using Json = nlohmann::ordered_json;

// Text that is not UTF-8, as in a file's name, becomes U+FFFD.
inline std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace scoria
