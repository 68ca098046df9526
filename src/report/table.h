#pragma once

#include <string>
#include <vector>

namespace scoria::inline reporting {

// Cells are plain text, which each form escapes.
struct Table {
  using Row = std::vector<std::string>;
  Row header;
  std::vector<Row> rows;

  struct Columns {
    std::string gap;
    std::vector<size_t> least_widths;  // Those above 0 are for numbers, which stand at the right.
  };
  // For a terminal. There need be no header.
  std::string text(const Columns& columns = {"  "}) const;
  std::string markdown() const;
  std::string html() const;
  // Of a table whose rows are markup already.
  std::string html_of_markup() const;
};

}  // namespace scoria::inline reporting
