// The filters, tests, methods and functions that chat templates use. Letter case is that of ASCII.
#include <algorithm>
#include <array>
#include <ctime>
#include <functional>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "jinja/values.h"

namespace scoria::jinja {
namespace {

using Builtin = Json (*)(const Json& x, const Arguments& a);

std::string upper_case(std::string text) {
  for (char& letter : text) letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  return text;
}

Json titled(const Json& x, bool is_each_word) {
  std::string text = lower_case(text_of(x));
  const std::string upper = upper_case(text);
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == 0 || (is_each_word && std::string_view(" -({[<\t\n").find(text[i - 1]) != std::string::npos))
      text[i] = upper[i];
  }
  return text;
}

// `path` is like "function.name". With none, the item itself.
Json attribute_at(const Json& item, const Json& path) {
  if (path.is_null()) return item;
  const Json* found = &item;
  for (const std::string& part : split(text_of(path), '.')) {
    const std::optional<int> number = whole_number<int>(part);
    if (found = find_item(*found, number ? Json(*number) : Json(part)); found == nullptr) return undefined();
  }
  return *found;
}

Arguments after(const Arguments& a, size_t count) {
  return {{a.plain.begin() + static_cast<int64_t>(std::min(count, a.plain.size())), a.plain.end()}, a.named};
}

template <bool kKeeps, bool kByAttribute>
Json selected(const Json& x, const Arguments& a) {
  Json kept = Json::array();
  const size_t place = kByAttribute ? 1 : 0;
  for (const Json& item : is_true(x) ? items_of(x) : Json::array()) {
    const Json tested = kByAttribute ? attribute_at(item, a.get(0, "")) : item;
    if (kKeeps == (a.plain.size() > place ? passes_test(a.plain[place], tested, after(a, place + 1)) : is_true(tested)))
      kept.push_back(item);
  }
  return kept;
}

Json mapped(const Json& x, const Arguments& a) {
  Json results = Json::array();
  for (const Json& item : is_true(x) ? items_of(x) : Json::array()) {
    const Json result =
        a.plain.empty() ? attribute_at(item, a.named.at("attribute")) : apply_filter(a.plain[0], item, after(a, 1));
    results.push_back(result.is_discarded() ? a.get(SIZE_MAX, "default", result) : result);
  }
  return results;
}

Json sort_key(const Json& item, const Json& path, const Json& minds_case) {
  const Json key = attribute_at(item, path);
  return key.is_string() && !is_true(minds_case) ? Json(lower_case(key)) : key;
}

Json sorted(Json items, const Json& path, const Json& is_reversed, const Json& minds_case) {
  std::ranges::stable_sort(items.get_ref<Json::array_t&>(), [&](const Json& a, const Json& b) {
    return is_true(
        combined(is_true(is_reversed) ? ">" : "<", sort_key(a, path, minds_case), sort_key(b, path, minds_case)));
  });
  return items;
}

Json unique(const Json& x, const Arguments& a) {
  Json kept = Json::array(), seen = Json::array();
  for (const Json& item : items_of(x)) {
    const Json key = sort_key(item, a.get(1, "attribute"), a.get(0, "case_sensitive"));
    if (is_true(combined("in", key, seen))) continue;
    seen.push_back(key);
    kept.push_back(item);
  }
  return kept;
}

Json pairs_of(const Json& x, const Arguments& /*a*/) {
  if (!x.is_object() && !x.is_discarded()) refuse("{} is no dictionary", last_line(quoted(x)));
  Json pairs = Json::array();
  for (const Json& key : items_of(x)) pairs.push_back(Json::array({key, *find_item(x, key)}));
  return pairs;
}

Json joined(const Json& items, const Json& separator, const Json& path) {
  std::string text;
  for (bool is_first = true; const Json& item : items_of(items))
    text += (std::exchange(is_first, false) ? "" : text_of(separator)) + text_of(attribute_at(item, path));
  return text;
}

Json parts_of(const Json& x, const Arguments& a) {
  const Json separator = a.get(0, "sep");
  const bool by_blanks = separator.is_null();
  if (!by_blanks && !is_true(separator)) refuse("it splits a text at nothing");
  const auto& text = x.get_ref<const std::string&>();
  const auto skip = [&](size_t at) { return by_blanks ? text.find_first_not_of(kBlanks, at) : at; };
  Json parts = Json::array();
  for (size_t at = skip(0), most = a.get(1, "maxsplit", -1).get<int64_t>(); at != std::string::npos;) {
    const size_t end = parts.size() == most ? std::string::npos
                       : by_blanks          ? text.find_first_of(kBlanks, at)
                                            : text.find(text_of(separator), at);
    parts.push_back(text.substr(at, end - at));
    at = end == std::string::npos ? end : skip(end + (by_blanks ? 0 : text_of(separator).size()));
  }
  return parts;
}

Json replaced(const Json& x, const Arguments& a) {
  return joined(parts_of(text_of(x), {{text_of(a.get(0, "old")), a.get(2, "count", -1)}}), a.get(1, "new"), nullptr);
}

Json as_json(const Json& x, const Arguments& a) {
  JsonStyle style{.sorts_keys = is_true(a.get(3, "sort_keys")), .is_ascii = is_true(a.get(0, "ensure_ascii"))};
  if (const Json indent = a.get(1, "indent"); !indent.is_null()) {
    style.indent = indent.is_string() ? indent : combined("*", " ", indent);
    style.between = ",";
  }
  if (const Json separators = a.get(2, "separators"); !separators.is_null()) {
    style.between = separators.at(0);
    style.after_key = separators.at(1);
  }
  return dumped(x, style);
}

Json indented(const Json& x, const Arguments& a) {
  const Json width = a.get(0, "width", 4);
  const std::string margin = width.is_string() ? width : combined("*", " ", width);
  Json lines = parts_of(text_of(x), {{"\n"}});
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i == 0 ? is_true(a.get(1, "first")) : is_true(lines[i]) || is_true(a.get(2, "blank")))
      lines[i] = margin + text_of(lines[i]);
  }
  return joined(lines, "\n", nullptr);
}

Json as_number(const Json& x, const Arguments& a) {
  if (x.is_number() || x.is_boolean()) return combined("/", x, 1);
  const std::string text = stripped(text_of(x), nullptr);
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  return !text.empty() && *end == '\0' ? Json(number) : a.get(0, "default", 0.0);
}

template <bool kAtEnd>
Json has_end(const Json& x, const Arguments& a) {
  const auto& text = x.get_ref<const std::string&>();
  const Json ends = a.get(0, "");
  return std::ranges::any_of(
      ends, [&](const Json& end) { return kAtEnd ? text.ends_with(text_of(end)) : text.starts_with(text_of(end)); });
}

Json or_default(const Json& x, const Arguments& a) {
  return x.is_discarded() || (is_true(a.get(1, "boolean")) && !is_true(x)) ? a.get(0, "default_value", "") : x;
}

Json length_filter(const Json& x, const Arguments& /*a*/) { return length_of(x); }

// Both filters and methods.
const std::map<std::string, Builtin> kOfTexts{
    {"upper", [](const Json& x, const Arguments&) { return Json(upper_case(text_of(x))); }},
    {"lower", [](const Json& x, const Arguments&) { return Json(lower_case(text_of(x))); }},
    {"capitalize", [](const Json& x, const Arguments&) { return titled(x, /*is_each_word=*/false); }},
    {"title", [](const Json& x, const Arguments&) { return titled(x, /*is_each_word=*/true); }},
    {"replace", replaced},
    {"items", pairs_of}};

const std::map<std::string, Builtin> kFilters{
    {"length", length_filter},
    {"count", length_filter},
    {"default", or_default},
    {"d", or_default},
    {"tojson", as_json},
    {"indent", indented},
    {"map", mapped},
    {"unique", unique},
    {"select", selected<true, false>},
    {"reject", selected<false, false>},
    {"selectattr", selected<true, true>},
    {"rejectattr", selected<false, true>},
    {"float", as_number},
    {"int", [](const Json& x, const Arguments& a) { return Json(as_number(x, a).get<int64_t>()); }},
    {"abs", [](const Json& x, const Arguments&) { return x < 0 ? combined("-", 0, x) : x; }},
    {"string", [](const Json& x, const Arguments&) { return Json(text_of(x)); }},
    {"safe", [](const Json& x, const Arguments&) { return Json(text_of(x)); }},
    {"list", [](const Json& x, const Arguments&) { return items_of(x); }},
    {"first", [](const Json& x, const Arguments&) { return item_at(x, 0); }},
    {"last", [](const Json& x, const Arguments&) { return item_at(x, -1); }},
    {"min", [](const Json& x, const Arguments&) { return item_at(sorted(items_of(x), {}, {}, {}), 0); }},
    {"max", [](const Json& x, const Arguments&) { return item_at(sorted(items_of(x), {}, true, {}), 0); }},
    {"reverse", [](const Json& x, const Arguments&) { return sliced(x, {}, {}, -1); }},
    {"trim", [](const Json& x, const Arguments& a) { return Json(stripped(text_of(x), a.get(0, "chars"))); }},
    {"join", [](const Json& x, const Arguments& a) { return joined(x, a.get(0, "d", ""), a.get(1, "attribute")); }},
    {"sort",
     [](const Json& x, const Arguments& a) {
       return sorted(items_of(x), a.get(2, "attribute"), a.get(0, "reverse"), a.get(1, "case_sensitive"));
     }},
    {"dictsort", [](const Json& x, const Arguments& a) {
       return sorted(pairs_of(x, a), a.get(1, "by") == "value" ? 1 : 0, a.get(2, "reverse"),
                     a.get(0, "case_sensitive"));
     }}};

const std::map<std::string, Builtin> kMethods{
    {"split", parts_of},
    {"startswith", has_end<false>},
    {"endswith", has_end<true>},
    {"strip", [](const Json& x, const Arguments& a) { return Json(stripped(x, a.get(0, ""))); }},
    {"lstrip", [](const Json& x, const Arguments& a) { return Json(stripped(x, a.get(0, ""), true, false)); }},
    {"rstrip", [](const Json& x, const Arguments& a) { return Json(stripped(x, a.get(0, ""), false, true)); }},
    {"join", [](const Json& x, const Arguments& a) { return joined(a.get(0, ""), x, nullptr); }},
    {"keys", [](const Json& x, const Arguments&) { return items_of(x); }},
    {"values", [](const Json& x, const Arguments& a) { return mapped(pairs_of(x, a), {{}, {{"attribute", 1}}}); }},
    {"get", [](const Json& x, const Arguments& a) {
       if (!x.is_object()) refuse("{} is no dictionary", last_line(quoted(x)));
       const Json* found = find_item(x, a.get(0, ""));
       return found != nullptr ? *found : a.get(1, "");
     }}};

Builtin builtin_named(const std::map<std::string, Builtin>& own, const std::string& name, const char* kind) {
  if (!own.contains(name) && !kOfTexts.contains(name)) refuse("the {} '{}' is not supported", kind, name);
  return own.contains(name) ? own.at(name) : kOfTexts.at(name);
}

Json range_of(const Arguments& a) {
  const bool has_start = a.plain.size() > 1;
  const int64_t stop = a.get(has_start ? 1 : 0, "").get<int>(), step = a.get(2, "", 1).get<int>();
  Json numbers = Json::array();
  for (int64_t i = has_start ? a.plain[0].get<int>() : 0; (stop - i) * step > 0; i += step) {
    if (numbers.size() == kLongestList) refuse("a range may have at most {} numbers", kLongestList);
    numbers.push_back(i);
  }
  return numbers;
}

}  // namespace

Json apply_filter(const std::string& name, const Json& x, const Arguments& arguments) {
  return builtin_named(kFilters, name, "filter")(x, arguments);
}

Json call_method(const std::string& name, const Json& x, const Arguments& arguments) {
  if (!x.is_string() && !x.is_object()) refuse("{} has no method '{}'", last_line(quoted(x)), name);
  return builtin_named(kMethods, name, "method")(x, arguments);
}

bool passes_test(const std::string& name, const Json& x, const Arguments& arguments) {
  static const std::map<std::string, std::string> kSigns{{"equalto", "=="}, {"eq", "=="}, {"==", "=="}, {"ne", "!="},
                                                         {"!=", "!="},      {"in", "in"}, {"lt", "<"},  {"le", "<="},
                                                         {"gt", ">"},       {"ge", ">="}};
  if (kSigns.contains(name)) return is_true(combined(kSigns.at(name), x, arguments.get(0, "")));
  if (name == "sameas") return x == arguments.get(0, "");
  if (name == "odd" || name == "even") return is_true(combined("%", x, 2)) == (name == "odd");
  if (name == "defined" || name == "undefined") return x.is_discarded() == (name == "undefined");
  if (name == "true" || name == "false") return x == (name == "true");
  if (name == "iterable" || name == "sequence") return x.is_structured() || x.is_string() || x.is_discarded();
  if (name == "number") return x.is_number() || x.is_boolean();
  static const std::map<std::string, bool (Json::*)() const> kTypes{
      {"none", &Json::is_null},       {"string", &Json::is_string},      {"mapping", &Json::is_object},
      {"boolean", &Json::is_boolean}, {"float", &Json::is_number_float}, {"integer", &Json::is_number_integer}};
  if (!kTypes.contains(name)) refuse("the test '{}' is not supported", name);
  return std::invoke(kTypes.at(name), x);
}

Json call_function(const std::string& name, const Arguments& arguments) {
  if (name == "range") return range_of(arguments);
  if (name == "raise_exception") refuse("it says: {}", last_line(text_of(arguments.get(0, "message"))));
  if (name == "dict") {
    Json all = arguments.get(0, "", Json::object());
    all.update(arguments.named);
    return all;
  }
  if (name != "strftime_now") refuse("the function '{}' is not supported", name);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  std::array<char, 256> text{};
  return std::string(text.data(),
                     std::strftime(text.data(), text.size(), text_of(arguments.get(0, "format")).c_str(), &local));
}

}  // namespace scoria::jinja
