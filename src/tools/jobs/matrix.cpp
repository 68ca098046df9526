#include "tools/jobs/matrix.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "report/escape.h"
#include "tools/jobs/shell_context.h"

namespace scoria::jobs {
namespace {

using Entry = std::pair<std::string, std::string>;

// The one whose placeholder begins at `at`, or null.
const Entry* placeholder_at(const Combination& combination, std::string_view text, size_t at) {
  if (text[at] != '{' || (at > 0 && text[at - 1] == '$')) return nullptr;
  const auto found = std::ranges::find_if(
      combination.values, [&](const Entry& entry) { return text.substr(at + 1).starts_with(entry.first + "}"); });
  return found != combination.values.end() ? &*found : nullptr;
}

}  // namespace

std::string matrix_variable(const std::string& key) {
  std::string name = "MATRIX_";
  for (const unsigned char letter : key)
    name += std::isalnum(letter) != 0 ? static_cast<char>(std::toupper(letter)) : '_';
  return name;
}

std::string Combination::filled(const std::string& text) const {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    const Entry* entry = placeholder_at(*this, text, at);
    result += entry != nullptr ? std::string_view(entry->second) : std::string_view(text).substr(at, 1);
    at += entry != nullptr ? entry->first.size() + 1 : 0;
  }
  return result;
}

std::string Combination::filled_script(const std::string& script) const {
  std::string result;
  ShellContext context(script);
  for (size_t at = 0; at < script.size(); ++at) {
    const Entry* entry = placeholder_at(*this, script, at);
    if (entry == nullptr) {
      result += script[at];
      continue;
    }
    const auto& [key, value] = *entry;
    const std::optional<std::string> text =
        shell_word(value) == value ? value : context.reference(at, matrix_variable(key), value);
    if (!text)
      refuse(R"(command: where {{{}}} stands, the shell might change the value '{}'; write "${}" there)", key, value,
             matrix_variable(key));
    result += *text;
    at += entry->first.size() + 1;
  }
  return result;
}

std::string Combination::filled_name(const std::string& name) const {
  std::vector<std::string> rest;
  for (const auto& [key, value] : values) {
    if (name.find("{" + key + "}") == std::string::npos) rest.push_back(value);
  }
  return rest.empty() ? filled(name) : fmt::format("{} ({})", filled(name), fmt::join(rest, ", "));
}

std::vector<Combination> combinations_of(const Matrix& matrix) {
  std::vector<Combination> all(1);
  for (const auto& [key, values] : matrix) {
    std::vector<Combination> longer;
    for (const Combination& start : all) {
      for (const std::string& value : values) longer.emplace_back(start).values.emplace_back(key, value);
    }
    all = std::move(longer);
  }
  return all;
}

}  // namespace scoria::jobs
