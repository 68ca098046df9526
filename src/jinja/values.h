#pragma once

// Python's values, held as JSON.

#include <optional>
#include <vector>

#include "base/json.h"

namespace scoria::jinja {

constexpr size_t kLongestText = 1 << 26, kLongestList = 100'000;
constexpr std::string_view kBlanks = " \t\n\r\v\f";

inline Json undefined() { return Json::value_t::discarded; }
bool is_true(const Json& value);
// Python's str() and repr().
std::string text_of(const Json& value);
std::string quoted(const Json& value);

struct JsonStyle {
  std::optional<std::string> indent;
  std::string between = ", ", after_key = ": ";
  bool sorts_keys = false, is_ascii = false;
};
// Python's json.dumps().
std::string dumped(const Json& value, const JsonStyle& style, size_t depth = 0);

// What a loop goes through: a list's items, a dictionary's keys, or a text's characters.
Json items_of(const Json& value);
// How many those are, and one of them or an undefined value. Neither makes a list of a text's characters.
size_t length_of(const Json& value);
Json item_at(const Json& value, int64_t index);
// Null if there is none. It does not look into texts.
const Json* find_item(const Json& value, const Json& key);
Json sliced(const Json& value, const Json& start, const Json& stop, const Json& step);
// Of Python's str.strip(), with null for blanks.
std::string stripped(const std::string& text, const Json& characters, bool left = true, bool right = true);
// Arithmetic, comparisons, `in` and `~`.
Json combined(const std::string& sign, const Json& a, const Json& b);

struct Arguments {
  std::vector<Json> plain;
  Json named = Json::object();

  Json get(size_t place, const char* name, const Json& otherwise = nullptr) const {
    return place < plain.size() ? plain[place] : named.contains(name) ? named[name] : otherwise;
  }
};

// In builtins.cpp. Each refuses a name that it lacks.
Json apply_filter(const std::string& name, const Json& x, const Arguments& arguments);
bool passes_test(const std::string& name, const Json& x, const Arguments& arguments);
Json call_method(const std::string& name, const Json& x, const Arguments& arguments);
Json call_function(const std::string& name, const Arguments& arguments);

}  // namespace scoria::jinja
