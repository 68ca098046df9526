#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace scoria {

// Keeps keys in the order they were added.
using Json = nlohmann::ordered_json;
// For objects with very many keys.
using SortedJson = nlohmann::json;

// Text that is not UTF-8, as in a file's name, becomes U+FFFD.
inline std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// These throw Json::parse_error, also for text past the limits of base/limits.h.
Json parse_json(std::string_view text);
SortedJson parse_sorted_json(std::string_view text);
// These give a discarded value instead.
Json try_parse_json(std::string_view text);
SortedJson try_parse_sorted_json(std::string_view text);

// Without the library's code for it.
std::string cause_of(const Json::exception& error);

}  // namespace scoria
