#include "jobs/matrix.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "report/escape.h"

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

// Follows a shell's quoting. Inside $( ) it starts afresh.
class Quoting {
 public:
  char open() const { return levels_.back() == '(' ? '\0' : levels_.back(); }

  void pass(char letter) {
    const char before = std::exchange(last_, letter);
    if (before == '\\' && open() != '\'') {
      last_ = '\0';
    } else if (letter == levels_.back() ? letter != '(' : letter == ')' && levels_.size() > 1 && open() == '\0') {
      levels_.pop_back();
    } else if (letter == '(' ? open() == '\0' || (open() == '"' && before == '$')
                             : open() == '\0' && (letter == '\'' || letter == '"')) {
      levels_ += letter;
    }
  }

 private:
  std::string levels_ = "(";
  char last_ = '\0';
};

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
  Quoting quoting;
  for (size_t at = 0; at < script.size(); ++at) {
    const Entry* entry = placeholder_at(*this, script, at);
    if (entry == nullptr) {
      quoting.pass(script[at]);
      result += script[at];
      continue;
    }
    // A shell never reads a variable's value as code.
    const char* quote = quoting.open() == '"' ? "" : "\"";
    const char* pause = quoting.open() == '\'' ? "'" : "";
    result += shell_word(entry->second) == entry->second
                  ? entry->second
                  : fmt::format("{0}{1}${{{2}}}{1}{0}", pause, quote, matrix_variable(entry->first));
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
