#pragma once

// What a converted table's model is to predict.

#include <map>

#include "interop/paddlerec/columns.h"

namespace scoria::paddlerec {

// A label with more values is a measurement, and only the first of them are counted.
constexpr size_t kMostLabelValues = 1000;

// Without letter case, and the same for all ways to write a number or a truth value.
std::string label_value(std::string_view text);

struct Label {
  std::string name, positive;
  std::map<std::string, int64_t> counts;  // In the tables that it was chosen by.
  double mean = 0, deviation = 0;         // Of one that is a number.

  bool is_number() const { return deviation > 0; }
  // 0 or 1, or its number. Refuses a cell with no label in it.
  double value_of(const Cell& cell) const;
};

// `positive` is the value of --positive, or empty. The visits have the label's cell alone.
Label choose_label(const std::string& name, const std::string& positive, const ConvertOptions& options,
                   const TableFile& first_table, const std::function<void(const RowVisit&)>& for_each_row);

}  // namespace scoria::paddlerec
