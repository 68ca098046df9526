#include "jinja/values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace scoria::jinja {
namespace {

bool is_whole(const Json& x) { return x.is_number_integer() || x.is_boolean(); }
double number_of(const Json& x) { return x.is_boolean() ? (x == true ? 1 : 0) : x.get<double>(); }

std::string float_text(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

// Those of str.isspace().
bool is_space(const std::string& character) {
  constexpr std::string_view kWide = "\u0085\u00a0\u1680\u2028\u2029\u202f\u205f\u3000";
  if (character.size() > 1)
    return kWide.find(character) != std::string::npos || (character >= "\u2000" && character <= "\u200a");
  return kBlanks.find(character[0]) != std::string::npos || (character[0] >= '\x1c' && character[0] <= '\x1f');
}

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

// Where each character begins, and then where the text ends.
std::vector<size_t> character_bounds(const std::string& text) {
  std::vector<size_t> bounds;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at == 0 || !continues_character(text[at])) bounds.push_back(at);
  }
  bounds.push_back(text.size());
  return bounds;
}

// Unlike the library's, it does not mind the order of keys.
bool are_equal(const Json& a, const Json& b) {
  if (a.is_discarded() || b.is_discarded()) return a.is_discarded() == b.is_discarded();
  if (a.is_boolean() != b.is_boolean() && (a.is_number() || b.is_number())) return number_of(a) == number_of(b);
  return a.is_structured() && b.is_structured() ? SortedJson(a) == SortedJson(b) : a == b;
}

bool holds(const Json& whole, const Json& part) {
  if (whole.is_string()) return whole.get_ref<const std::string&>().find(part.get<std::string>()) != std::string::npos;
  return std::ranges::any_of(items_of(whole), [&](const Json& item) { return are_equal(item, part); });
}

Json repeated(const Json& x, int64_t count) {
  Json all = x.is_string() ? Json("") : Json::array();
  if (count > static_cast<int64_t>(kLongestList)) refuse("it repeats a value {} times", count);
  // By doubling, since each sum copies both of its sides.
  for (Json doubled = x; count > 0; count /= 2) {
    if (count % 2 == 1) all = combined("+", all, doubled);
    if (count > 1) doubled = combined("+", doubled, doubled);
  }
  return all;
}

Json computed(const std::string& sign, const Json& a, const Json& b) {
  const double x = number_of(a), y = number_of(b);
  if (y == 0 && (sign[0] == '/' || sign == "%")) refuse("it divides by zero");
  const double result = sign == "+"    ? x + y
                        : sign == "-"  ? x - y
                        : sign == "*"  ? x * y
                        : sign == "/"  ? x / y
                        : sign == "//" ? std::floor(x / y)
                        : sign == "%"  ? x - y * std::floor(x / y)
                                       : std::pow(x, y);
  if (!(std::abs(result) < 0x1p53)) refuse("a number has grown too large");
  const bool stays_whole = is_whole(a) && is_whole(b) && sign != "/" && result == std::floor(result);
  return stays_whole ? Json(static_cast<int64_t>(result)) : Json(result);
}

}  // namespace

bool is_true(const Json& value) {
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  return value.is_number() || value.is_boolean() ? number_of(value) != 0 : !value.is_discarded() && !value.empty();
}

std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.is_discarded() ? "" : quoted(value);
}

std::string quoted(const Json& value) {
  if (value.is_null() || value.is_boolean()) return value.is_null() ? "None" : value == true ? "True" : "False";
  if (value.is_number()) return value.is_number_float() ? float_text(value) : value.dump();
  if (value.is_string()) {
    std::string text = replace_all(value, "\\", "\\\\");
    for (const auto& [from, to] : {std::pair{"\n", "\\n"}, {"\t", "\\t"}, {"\r", "\\r"}})
      text = replace_all(text, from, to);
    const bool is_double = text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
    return is_double ? '"' + text + '"' : '\'' + replace_all(text, "'", "\\'") + '\'';
  }
  if (!value.is_structured()) return "Undefined";
  std::vector<std::string> parts;
  for (const auto& [key, item] : value.items())
    parts.push_back((value.is_object() ? quoted(Json(key)) + ": " : "") + quoted(item));
  return fmt::format("{}{}{}", value.is_object() ? '{' : '[', fmt::join(parts, ", "), value.is_object() ? '}' : ']');
}

std::string dumped(const Json& value, const JsonStyle& style, size_t depth) {
  if (value.is_discarded() || value.is_binary()) refuse("tojson was given a value that is not defined");
  if (value.is_number_float()) return float_text(value);
  if (!value.is_structured() || value.empty())
    return value.dump(-1, ' ', style.is_ascii, Json::error_handler_t::replace);
  const auto margin = [&](size_t level) {
    return style.indent ? "\n" + text_of(repeated(*style.indent, static_cast<int64_t>(level))) : "";
  };
  Json keys = value.is_object() ? items_of(value) : Json::array();
  if (style.sorts_keys) std::sort(keys.begin(), keys.end());
  std::string text = value.is_object() ? "{" : "[";
  for (size_t i = 0; i < value.size(); ++i) {
    text += (i > 0 ? style.between : "") + margin(depth + 1);
    if (value.is_object()) text += dumped(keys[i], style) + style.after_key;
    text += dumped(*find_item(value, value.is_object() ? keys[i] : Json(i)), style, depth + 1);
  }
  return text + margin(depth) + (value.is_object() ? "}" : "]");
}

size_t length_of(const Json& value) {
  if (value.is_string()) return character_bounds(value.get_ref<const std::string&>()).size() - 1;
  return value.is_structured() ? value.size() : items_of(value).size();
}

Json items_of(const Json& value) {
  if (value.is_array()) return value;
  Json items = Json::array();
  if (value.is_object()) {
    for (const auto& entry : value.items()) items.push_back(entry.key());
  } else if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    const std::vector<size_t> bounds = character_bounds(text);
    for (size_t i = 0; i + 1 < bounds.size(); ++i) items.push_back(text.substr(bounds[i], bounds[i + 1] - bounds[i]));
  } else if (!value.is_discarded()) {
    refuse("{} has no items", quoted(value));
  }
  return items;
}

const Json* find_item(const Json& value, const Json& key) {
  if (value.is_object()) {
    const auto found = value.find(text_of(key));
    return found == value.end() ? nullptr : &*found;
  }
  if (!value.is_array() || !key.is_number_integer()) return nullptr;
  const int64_t index = key.get<int64_t>() + (key < 0 ? std::ssize(value) : 0);
  return index >= 0 && index < std::ssize(value) ? &value[index] : nullptr;
}

Json sliced(const Json& value, const Json& start, const Json& stop, const Json& step) {
  const auto* text = value.get_ptr<const std::string*>();
  const std::vector<size_t> starts = text != nullptr ? character_bounds(*text) : std::vector<size_t>();
  const Json items = text != nullptr ? Json() : items_of(value);
  const int64_t count = text != nullptr ? std::ssize(starts) - 1 : std::ssize(items);
  const int64_t stride = step.is_null() ? 1 : step.get<int>(), low = stride < 0 ? -1 : 0;
  if (stride == 0) refuse("a slice cannot have a step of 0");
  const auto bound = [&](const Json& given, bool is_high) {
    if (given.is_null()) return is_high ? count + low : low;
    return std::clamp(given.get<int64_t>() + (given < 0 ? count : 0), low, count + low);
  };
  Json part = value.is_string() ? Json("") : Json::array();
  for (int64_t i = bound(start, stride < 0), end = bound(stop, stride > 0); (end - i) * stride > 0; i += stride) {
    if (text != nullptr) part.get_ref<std::string&>().append(*text, starts[i], starts[i + 1] - starts[i]);
    if (text == nullptr) part.push_back(items[i]);
  }
  return part;
}

Json item_at(const Json& value, int64_t index) {
  if (!value.is_string()) {
    const Json items = items_of(value);
    const Json* found = find_item(items, index);
    return found != nullptr ? *found : undefined();
  }
  const auto& text = value.get_ref<const std::string&>();
  const std::vector<size_t> bounds = character_bounds(text);
  const int64_t count = std::ssize(bounds) - 1, at = index < 0 ? index + count : index;
  return at >= 0 && at < count ? Json(text.substr(bounds[at], bounds[at + 1] - bounds[at])) : undefined();
}

std::string stripped(const std::string& text, const Json& characters, bool left, bool right) {
  const auto goes = [&](size_t first, size_t end) {
    const std::string character = text.substr(first, end - first);
    return characters.is_null() ? is_space(character) : holds(characters, character);
  };
  size_t first = 0, end = text.size();
  for (size_t next = 0; left && first < end; first = next) {
    for (next = first + 1; next < end && continues_character(text[next]);) ++next;
    if (!goes(first, next)) break;
  }
  for (size_t last = 0; right && first < end; end = last) {
    for (last = end - 1; last > first && continues_character(text[last]);) --last;
    if (!goes(last, end)) break;
  }
  return text.substr(first, end - first);
}

Json combined(const std::string& sign, const Json& a, const Json& b) {
  if (sign == "==" || sign == "!=") return are_equal(a, b) == (sign == "==");
  if (sign == "in") return holds(b, a);
  if (sign == "~" || (sign == "+" && a.is_string() && b.is_string())) {
    std::string text = text_of(a) + text_of(b);
    if (text.size() > kLongestText) refuse("a text has grown too long");
    return text;
  }
  const bool are_numbers = (is_whole(a) || a.is_number()) && (is_whole(b) || b.is_number());
  if ((sign[0] == '<' || sign[0] == '>') && (are_numbers || (a.type() == b.type() && !a.is_discarded())))
    return (sign[0] == '<' ? a < b : b < a) || (sign.size() > 1 && a == b);
  if (are_numbers) return computed(sign, a, b);
  if (sign == "*" && (a.is_string() || a.is_array()) && is_whole(b)) return repeated(a, std::llround(number_of(b)));
  if (sign != "+" || !a.is_array() || !b.is_array())
    refuse("it cannot take {} {} {}", last_line(quoted(a)), sign, last_line(quoted(b)));
  if (a.size() + b.size() > kLongestList) refuse("a list has grown too long");
  Json both = a;
  both.insert(both.end(), b.begin(), b.end());
  return both;
}

}  // namespace scoria::jinja
