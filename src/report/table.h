#pragma once

#include <string>
#include <vector>

namespace scoria {

// Cells are plain text, which each form escapes.
struct Table {
  using Row = std::vector<std::string>;
  Row header;
  std::vector<Row> rows;

  // In columns, for a terminal.
  std::string text() const;
  std::string markdown() const;
  std::string html() const;
};

}  // namespace scoria
