#pragma once

// How a table's columns become a model's dense values and slots.

#include <cmath>

#include "interop/paddlerec/cell_reader.h"
#include "interop/paddlerec/commands.h"

namespace scoria::paddlerec {

// One cell, with what it takes to read it and to say where it is.
struct Cell {
  const CellReader& reader;
  size_t column;
  std::string_view text;
  int64_t line;

  bool is_missing() const { return reader.is_missing(text); }
  std::optional<double> number() const { return reader.number(column, text); }
  // "file:7: column 'age'".
  std::string place() const;
};

// Welford's.
struct Moments {
  double count = 0, mean = 0, squares = 0, least = INFINITY, most = -INFINITY;

  void add(double x) {
    const double gap = x - mean;
    mean += gap / ++count;
    squares += gap * (x - mean);
    least = std::min(least, x);
    most = std::max(most, x);
  }

  double deviation() const { return std::sqrt(squares / count); }
};

constexpr const char* kDiffersInEveryRow = "a different value in every row";

struct Column {
  std::string name;
  std::string reason;  // For the guess.
  bool is_dense = false, is_sparse = false;
  bool is_numeric = false;     // Its categories are numbers, however they are written.
  bool is_id = false;          // They look like numbers, but are text: 007 is not 7.
  bool marks_missing = false;  // Its slot says only whether the number was given.
  // A dense value is (x - mean) / deviation, where x may be the number's signed logarithm.
  bool takes_log = false;
  double mean = 0, deviation = 1;
  // Ids count up from the first, in the order of the categories. Any other category gets id 0.
  int64_t first_id = 0;
  std::vector<std::string> categories;
  char separator = 0;  // Of a list, whose items are the categories.
  int length = 1;

  // Zero if it is missing. Refuses a cell that is no finite number.
  double dense_value(const Cell& cell) const;
  std::string category(const Cell& cell) const;
  // That of each item in a cell that is a list.
  std::vector<std::string> categories_in(const Cell& cell, char parted_by) const;
};

// Takes a row's cells, in the order of the columns' names.
using RowVisit = std::function<void(std::span<const Cell>)>;

// For each of `names`. It goes over the rows twice.
std::vector<Column> guess_columns(const std::vector<std::string>& names, const ConvertOptions& options,
                                  const std::function<void(const RowVisit&)>& for_each_row);

// Gives each its place in one table of ids.
void number_categories(std::vector<Column>& columns);

// The names in a flag's values, which may be parted by commas. Refuses one that the table lacks.
std::vector<std::string> listed_columns(const std::vector<std::string>& given, const CellReader& table);

}  // namespace scoria::paddlerec
