#include "base/json.h"

#include <fmt/format.h>

#include <array>

#include "base/limits.h"

namespace scoria::inline base {
namespace {

void check_json_limits(std::string_view text, size_t most_keys) {
  std::array<size_t, kDeepestJson + 1> keys{};  // Of each open object.
  size_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    } else if (text[at] == '[' || text[at] == '{') {
      if (++depth > kDeepestJson)
        throw Json::parse_error::create(101, at + 1, fmt::format("nested too deeply; the limit is {}", kDeepestJson),
                                        nullptr);
      keys[depth] = 0;
    } else if (text[at] == ']' || text[at] == '}') {
      depth -= depth > 0 ? 1 : 0;
    } else if (text[at] == ':' && ++keys[depth] > most_keys) {
      throw Json::parse_error::create(101, at + 1, fmt::format("an object has more than {} keys", most_keys), nullptr);
    }
  }
}

template <class Value>
Value parse_or_discard(std::string_view text, size_t most_keys) try {
  check_json_limits(text, most_keys);
  return Value::parse(text, nullptr, /*allow_exceptions=*/false);
} catch (const Json::parse_error&) {
  return Value(Value::value_t::discarded);
}

}  // namespace

Json parse_json(std::string_view text) {
  check_json_limits(text, kMostOrderedKeys);
  return Json::parse(text);
}

SortedJson parse_sorted_json(std::string_view text) {
  check_json_limits(text, SIZE_MAX);
  return SortedJson::parse(text);
}

Json try_parse_json(std::string_view text) { return parse_or_discard<Json>(text, kMostOrderedKeys); }
SortedJson try_parse_sorted_json(std::string_view text) { return parse_or_discard<SortedJson>(text, SIZE_MAX); }

std::string cause_of(const Json::exception& error) {
  const std::string_view text = error.what();
  return std::string(text.substr(text.find(' ') + 1, 200));
}

}  // namespace scoria::inline base
