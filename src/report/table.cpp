#include "report/table.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "data/unicode.h"
#include "report/escape.h"

namespace scoria::inline reporting {

std::string Table::text(const Columns& columns) const {
  // One long cell must not push every row's other cells out of sight.
  constexpr size_t kWidest = 60;
  std::vector<Row> lines = rows;
  if (!header.empty()) lines.insert(lines.begin(), header);
  std::vector<size_t> widths = columns.least_widths;
  for (Row& line : lines) {
    widths.resize(std::max(widths.size(), line.size()));
    for (size_t i = 0; i < line.size(); ++i)
      widths[i] = std::clamp(code_points(line[i] = one_line(line[i])).size(), widths[i], kWidest);
  }
  std::string result;
  for (const Row& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      const bool is_number = i < columns.least_widths.size() && columns.least_widths[i] > 0;
      result += i > 0 ? columns.gap : "";
      result += is_number ? fmt::format("{:>{}}", line[i], widths[i]) : fmt::format("{:<{}}", line[i], widths[i]);
    }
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
  Table escaped = *this;
  for (Row& row : escaped.rows) std::ranges::transform(row, row.begin(), xml_text);
  return escaped.html_of_markup();
}

std::string Table::html_of_markup() const {
  std::string result = "<table>\n";
  if (!header.empty()) {
    result += "<tr>";
    for (const std::string& cell : header) result += fmt::format("<th>{}</th>", xml_text(cell));
    result += "</tr>\n";
  }
  for (const Row& row : rows) result += fmt::format("<tr><td>{}</td></tr>\n", fmt::join(row, "</td><td>"));
  return result + "</table>\n";
}

}  // namespace scoria::inline reporting
