#pragma once

// How a table's columns become a model's dense values and slots.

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

  // Zero if it is missing. Refuses a cell that is no finite number.
  double dense_value(const Cell& cell) const;
  std::string category(const Cell& cell) const;
};

// Takes a row's cells, in the order of the columns' names.
using RowVisit = std::function<void(std::span<const Cell>)>;

// For each of `names`. It goes over the rows twice.
std::vector<Column> guess_columns(const std::vector<std::string>& names, const ConvertOptions& options,
                                  const std::function<void(const RowVisit&)>& for_each_row);

}  // namespace scoria::paddlerec
