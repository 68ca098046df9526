#include "interop/paddlerec/lists.h"

#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "data/written_number.h"

namespace scoria::paddlerec {
namespace {

bool is_in_brackets(std::string_view cell) { return cell.starts_with('[') && cell.ends_with(']'); }

// Commas part them, or else blanks, but not within quotes.
std::vector<std::string> items_in_brackets(std::string_view cell) {
  std::vector<std::string> items;
  if (const Json list = try_parse_json(cell); list.is_array()) {
    for (const Json& item : list)
      items.push_back(item.is_string() ? item.get<std::string>() : item.is_null() ? "" : to_text(item));
    return items;
  }
  cell = cell.substr(1, cell.size() - 2);
  const char* ends = cell.find(',') == std::string_view::npos ? " \n" : ",";
  for (size_t at = 0; (at = cell.find_first_not_of(" ,\n", at)) < cell.size(); ++at) {
    const bool is_quoted = cell[at] == '\'' || cell[at] == '"';
    const size_t first = is_quoted ? at + 1 : at;
    at = std::min(is_quoted ? cell.find(cell[at], first) : cell.find_first_of(ends, first), cell.size());
    items.emplace_back(cell.substr(first, at - first));
  }
  return items;
}

}  // namespace

std::vector<std::string> items_in(std::string_view cell, char separator) {
  std::vector<std::string> items =
      is_in_brackets(cell) ? items_in_brackets(cell) : split(cell, separator == kInBrackets ? '|' : separator);
  for (std::string& item : items) item = std::string(trimmed(item));
  std::erase(items, "");
  return items;
}

void ListGuess::look_at(std::string_view cell) {
  ++cells_;
  for (Reading& reading : readings_) {
    const bool has_it = reading.separator == kInBrackets ? is_in_brackets(cell)
                                                         : cell.find(reading.separator) != std::string_view::npos;
    if (!has_it) {
      reading.fewest = std::min<size_t>(reading.fewest, 1);
      continue;
    }
    ++reading.cells_with_it;
    const std::vector<std::string> items = items_in(cell, reading.separator);
    reading.fewest = std::min(reading.fewest, items.size());
    reading.most = std::max(reading.most, items.size());
    for (const std::string& item : items) {
      reading.items.add(item);
      reading.are_ids &= item.find_first_not_of("0123456789") == std::string::npos;
      reading.are_numbers = reading.are_numbers && plain_number(item);
    }
  }
}

// Names and places have commas and blanks too. But in those, hardly fewer items differ than cells do.
char ListGuess::separator(const DistinctValues& cells, bool must_be) const {
  for (const Reading& reading : readings_) {
    if (reading.cells_with_it == 0) continue;
    if (must_be || (reading.separator == kInBrackets && 2 * reading.cells_with_it > cells_)) return reading.separator;
    const bool is_varied = reading.most > 2 && reading.fewest < reading.most;
    if (100 * reading.cells_with_it >= cells_ && reading.separator != kInBrackets &&
        (reading.separator == '|' ||
         (is_varied && (reading.are_ids || 2 * reading.items.at_least() <= cells.at_least()))))
      return reading.separator;
  }
  return must_be ? '|' : '\0';
}

bool ListGuess::has_fractions(char separator) const {
  const Reading& reading = *std::ranges::find(readings_, separator, &Reading::separator);
  return reading.are_numbers && !reading.are_ids;
}

}  // namespace scoria::paddlerec
