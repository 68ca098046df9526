#pragma once

#include <concepts>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>

// The library casts a number to an integer unchecked. This throws Json::out_of_range for one that does not fit.
template <std::integral Integer>
struct nlohmann::adl_serializer<Integer> {
  template <class Value>
  static void from_json(const Value& json, Integer& result) {
    if (!fits(json)) throw Value::out_of_range::create(406, "the number " + json.dump() + " is out of range", &json);
    nlohmann::from_json(json, result);
  }
  template <class Value>
  static void to_json(Value& json, Integer value) {
    nlohmann::to_json(json, value);
  }

 private:
  template <class Value>
  static bool fits(const Value& json) {
    using Limits = std::numeric_limits<Integer>;
    constexpr auto kLeast = int64_t{Limits::min()};
    constexpr auto kMost = static_cast<uint64_t>(Limits::max());
    if (json.is_number_unsigned()) return json.template get_ref<const uint64_t&>() <= kMost;
    if (json.is_number_integer()) {
      const int64_t number = json.template get_ref<const int64_t&>();
      return number < 0 ? number >= kLeast : static_cast<uint64_t>(number) <= kMost;
    }
    if (!json.is_number_float()) return true;
    const double number = json.template get_ref<const double&>();
    return number >= static_cast<double>(kLeast) && number < static_cast<double>(kMost) + 1;
  }
};

namespace scoria::inline base {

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

}  // namespace scoria::inline base
