#include "report/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/unicode.h"
#include "report/escape.h"

namespace scoria {

std::string Table::text() const {
  // One long cell must not push every row's other cells out of sight.
  constexpr size_t kWidest = 60;
  std::vector<Row> lines{header};
  lines.insert(lines.end(), rows.begin(), rows.end());
  std::vector<size_t> widths(header.size());
  for (Row& line : lines) {
    for (size_t i = 0; i < line.size(); ++i)
      widths[i] = std::clamp(code_points(line[i] = one_line(line[i])).size(), widths[i], kWidest);
  }
  std::string result;
  for (const Row& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) result += fmt::format("{:<{}}  ", line[i], widths[i]);
    result.erase(result.find_last_not_of(' ') + 1) += '\n';
  }
  return result;
}

std::string Table::markdown() const {
  std::string result;
  const auto add = [&](const Row& row) {
    for (const std::string& cell : row) result += "| " + markdown_text(cell) + " ";
    result += "|\n";
  };
  add(header);
  add(Row(header.size(), "---"));
  std::ranges::for_each(rows, add);
  return result;
}

std::string Table::html() const {
  std::string result = "<table>\n";
  const auto add = [&](const Row& row, const char* element) {
    result += "<tr>";
    for (const std::string& cell : row) result += fmt::format("<{0}>{1}</{0}>", element, xml_text(cell));
    result += "</tr>\n";
  };
  if (!header.empty()) add(header, "th");
  for (const Row& row : rows) add(row, "td");
  return result + "</table>\n";
}

}  // namespace scoria
