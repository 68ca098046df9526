#include "interop/paddlerec/labels.h"

#include <cmath>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/text_reader.h"
#include "data/written_number.h"
#include "report/escape.h"

namespace scoria::paddlerec {
namespace {

std::string label_in(const Cell& cell) {
  std::string value = label_value(cell.text);
  // "None" is a fair name for a class.
  if ((cell.is_missing() && value != "none") || value == "nan") refuse("{}: the label is missing", cell.place());
  return value;
}

// "'no' (80 rows), 'yes' (20 rows)".
std::string listed_labels(const std::map<std::string, int64_t>& counts) {
  constexpr int kMostShown = 8;
  std::string text;
  for (int shown = 0; const auto& [value, rows] : counts) {
    if (shown++ == kMostShown) return text + ", ...";
    text += fmt::format("{}{} ({})", text.empty() ? "" : ", ", quoted_excerpt(value), count_of(rows, "row"));
  }
  return text;
}

// In a table with none, --label 1 would make a header of some row, and a title of those above it.
void require_true_header(const TableFile& table, const Label& label) {
  const std::vector<std::string>& names = table.columns();
  bool is_numbered = true;  // As pandas names them.
  for (size_t i = 0; i < names.size(); ++i) is_numbered &= names[i] == std::to_string(i);
  if (table.delimiter() == 0 || is_numbered || !label.counts.contains(label_value(label.name))) return;
  refuse("{}: {} is a value of its column, so the table seems to have no header; name its columns with --columns A,B,C",
         table.path().string(), quoted_excerpt(label.name));
}

}  // namespace

std::string label_value(std::string_view text) {
  std::string word = column_name(text);
  // The census tables end their test rows with a full stop.
  if (word.size() > 1 && word.ends_with('.')) word.pop_back();
  if (word == "true" || word == "false") return word == "true" ? "1" : "0";
  const std::optional<double> number = written_number(word, word.find(',') == std::string::npos ? '.' : ',');
  return number ? fmt::format("{}", *number + 0.0) : word;
}

double Label::value_of(const Cell& cell) const {
  const std::string value = label_in(cell);
  if (is_number()) {
    cell.reader.require_clear_mark(cell.column);
    const double number = cell.number().value_or(NAN);
    if (!std::isfinite(static_cast<float>(number)))
      refuse("{}: the label {} is not a finite number", cell.place(), quoted_excerpt(cell.text));
    return number;
  }
  if (counts.size() < kMostLabelValues && !counts.contains(value)) {
    const std::string known = listed_labels(counts);
    if (counts.size() == 2)
      refuse("{}: the label {} is neither of the training rows', {}; write it as they do", cell.place(),
             quoted_excerpt(cell.text), known);
    warn_about(cell.reader.table().path(),
               fmt::format("the label {} counts as 0; the training rows have only {}", quoted_excerpt(value), known));
  }
  return value == positive ? 1 : 0;
}

Label choose_label(const std::string& name, const std::string& positive, const ConvertOptions& options,
                   const TableFile& first_table, const std::function<void(const RowVisit&)>& for_each_row) {
  Label label{name, label_value(positive)};
  std::map<std::string, int64_t>& counts = label.counts;
  Moments numbers;
  bool are_numbers = true;
  for_each_row([&](std::span<const Cell> cells) {
    const std::string value = label_in(cells[0]);
    if (counts.size() < kMostLabelValues || counts.contains(value) || value == label.positive) ++counts[value];
    are_numbers = are_numbers && std::isfinite(cells[0].number().value_or(NAN));
    if (are_numbers) numbers.add(*cells[0].number());
  });
  if (options.columns.empty()) require_true_header(first_table, label);
  if (positive.empty() && are_numbers && counts.size() > 2) return {name, "", {}, numbers.mean, numbers.deviation()};
  for (const auto& [yes, no] :
       {std::pair{"1", "0"}, {"1", "-1"}, {"yes", "no"}, {"y", "n"}, {"t", "f"}, {"on", "off"}}) {
    if (label.positive.empty() && counts.size() == 2 && counts.contains(yes) && counts.contains(no))
      label.positive = yes;
  }
  const std::string values = fmt::format("column '{}' has {}", name, listed_labels(counts));
  if (counts.size() == 1) refuse("{}: {} alone, so there is nothing to tell apart", options.files[0], values);
  if (label.positive.empty()) refuse("--positive must name the label that counts as 1: {}", values);
  if (!counts.contains(label.positive)) refuse("--positive {}: no row has that label; {}", one_line(positive), values);
  if (counts.size() > 2) warn("{}; all but {} count as 0", values, quoted_excerpt(label.positive));
  return label;
}

}  // namespace scoria::paddlerec
