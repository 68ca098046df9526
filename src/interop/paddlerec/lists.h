#pragma once

// Cells that hold several values.

#include <array>
#include <string>
#include <vector>

#include "interop/paddlerec/distinct_values.h"

namespace scoria::paddlerec {

// As a separator: the cell is in brackets, as JSON, Python and NumPy write a list.
constexpr char kInBrackets = '[';
constexpr int kLongestList = 100;

// Without padding, and without empty ones.
std::vector<std::string> items_in(std::string_view cell, char separator);

// Whether a column's cells are lists, and what parts them.
class ListGuess {
 public:
  void look_at(std::string_view cell);
  // 0 if they are none, unless they must be.
  char separator(const DistinctValues& cells, bool must_be) const;
  // Such as a vector's coordinates, which are no categories.
  bool has_fractions(char separator) const;

 private:
  struct Reading {
    char separator;
    int64_t cells_with_it = 0;
    size_t fewest = SIZE_MAX, most = 0;
    bool are_ids = true, are_numbers = true;
    DistinctValues items;
  };

  int64_t cells_ = 0;
  std::array<Reading, 5> readings_{{{kInBrackets}, {'|'}, {';'}, {','}, {' '}}};
};

}  // namespace scoria::paddlerec
