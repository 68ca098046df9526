#include "data/written_number.h"

#include <algorithm>
#include <charconv>
#include <string>

namespace scoria::inline data {
namespace {

size_t leading_digits(std::string_view text) { return std::min(text.find_first_not_of("0123456789"), text.size()); }

// The last three are a no-break space, a narrow one, and a typographer's apostrophe.
size_t length_of_separator(std::string_view text, char mark) {
  for (const std::string_view separator : {mark == '.' ? "," : ".", " ", "'", "\u00a0", "\u202f", "\u2019"}) {
    if (text.starts_with(separator)) return separator.size();
  }
  return 0;
}

}  // namespace

std::optional<double> plain_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) return std::nullopt;
  return error == std::errc() ? value : std::strtod(std::string(text).c_str(), nullptr);
}

std::optional<double> written_number(std::string_view text, char mark) {
  std::string plain;
  for (const std::string_view sign : {"+", "-", "\u2212"}) {
    if (!text.starts_with(sign)) continue;
    text.remove_prefix(sign.size());
    plain = sign == "+" ? "" : "-";
    break;
  }
  if (text.starts_with('-')) return std::nullopt;
  const size_t first_group = leading_digits(text);
  const bool may_be_grouped = first_group >= 1 && first_group <= 3 && text[0] != '0';
  for (size_t digits = first_group;; digits = 3) {
    plain += text.substr(0, digits);
    text.remove_prefix(digits);
    const size_t separator = may_be_grouped ? length_of_separator(text, mark) : 0;
    if (separator == 0 || leading_digits(text.substr(separator)) != 3) break;
    text.remove_prefix(separator);
  }
  if (mark == ',' && text.find('.') != std::string_view::npos) return std::nullopt;
  plain += text;
  std::ranges::replace(plain, mark, '.');
  return plain_number(plain);
}

}  // namespace scoria::inline data
