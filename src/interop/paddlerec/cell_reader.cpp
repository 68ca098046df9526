#include "interop/paddlerec/cell_reader.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/written_number.h"

namespace scoria::paddlerec {

CellReader::CellReader(std::unique_ptr<TableFile> table, const Options& options)
    : table_(std::move(table)), options_(options) {
  std::vector<Evidence> all(table_->columns().size());
  std::vector<int64_t> words(all.size());
  table_->for_each_row([&](std::span<const std::string_view> cells, int64_t line) {
    stop_if_interrupted();
    ++rows_;
    for (size_t column = 0; column < cells.size(); ++column) {
      weigh(cells[column], line, all[column]);
      const char first = cells[column].empty() ? '0' : cells[column][0];
      words[column] += std::isalpha(static_cast<unsigned char>(first)) != 0 && !is_missing(cells[column]) ? 1 : 0;
    }
  });
  // A column of words says nothing about numbers.
  Evidence of_file;
  for (size_t column = 0; column < all.size(); ++column) {
    if (2 * words[column] > rows_ || table_->is_typed(column)) continue;
    of_file.points += all[column].points;
    of_file.commas += all[column].commas;
  }
  for (size_t column = 0; column < all.size(); ++column) choose_mark(all[column], of_file, column);
}

void CellReader::weigh(std::string_view cell, int64_t line, Evidence& evidence) const {
  if (cell.find_first_of(".,") == std::string_view::npos) return;
  const bool with_point = written_number(cell, '.').has_value(), with_comma = written_number(cell, ',').has_value();
  if (!with_point && !with_comma) return;
  Sample& first = with_point && with_comma ? evidence.either : with_point ? evidence.point : evidence.comma;
  if (first.line == 0) first = {std::string(cell), line};
  if (with_point != with_comma) ++(with_point ? evidence.points : evidence.commas);
}

// For a column whose numbers, such as 1.234, would do under either mark.
std::optional<char> CellReader::mark_from_elsewhere(const Sample& either, const Evidence& of_file,
                                                    const std::string& column) const {
  const bool has_point = either.cell.find('.') != std::string::npos;
  const bool is_continental = table_->delimiter() == ';';
  if (const auto earlier = options_.earlier_marks.find(column); earlier != options_.earlier_marks.end()) {
    const bool is_contradicted = (earlier->second == '.' ? of_file.commas : of_file.points) > 0;
    if (!is_contradicted) return earlier->second;
  }
  if (of_file.points > 0)
    return of_file.commas > 0 && (is_continental || !has_point) ? std::nullopt : std::optional('.');
  if (of_file.commas > 0) return is_continental || !has_point ? std::optional(',') : std::nullopt;
  return has_point && !is_continental ? std::optional('.') : std::nullopt;
}

void CellReader::choose_mark(const Evidence& own, const Evidence& of_file, size_t column) {
  const std::string& name = table_->columns()[column];
  char& mark = marks_.emplace_back(own.commas > own.points ? ',' : '.');
  std::string& doubt = doubts_.emplace_back();
  if (table_->is_typed(column)) return;
  if (options_.mark != 0) {
    mark = options_.mark;
  } else if (own.points > 0 && own.commas > 0) {
    const Sample &odd = mark == '.' ? own.comma : own.point, &usual = mark == '.' ? own.point : own.comma;
    doubt = fmt::format("{}: column '{}': {} and {} have different decimal marks; write them alike, or use --sparse",
                        table_->place(odd.line), name, quoted_excerpt(odd.cell), quoted_excerpt(usual.cell));
  } else if (own.points + own.commas == 0 && own.either.line > 0) {
    const std::optional<char> found = mark_from_elsewhere(own.either, of_file, name);
    mark = found.value_or('.');
    if (!found) {
      doubt = fmt::format(
          "{}: column '{}': {} could have a decimal mark or a thousands separator; choose with --decimal comma or "
          "--decimal point",
          table_->place(own.either.line), name, quoted_excerpt(own.either.cell));
    }
  }
  if (own.points + own.commas + own.either.line > 0) written_marks_[name] = mark;
}

bool CellReader::is_missing(std::string_view cell) const {
  constexpr std::array<std::string_view, 8> kUsual{"", "na", "n/a", "#n/a", "null", "none", "?", "-"};
  if (options_.missing.empty() && cell.size() > 4) return false;
  const std::string word = lower_case(std::string(cell));
  return std::ranges::count(kUsual, word) > 0 || options_.missing.contains(word);
}

std::optional<double> CellReader::number(size_t column, std::string_view cell) const {
  return written_number(cell, marks_[column]);
}

void CellReader::require_clear_mark(size_t column) const {
  if (!doubts_[column].empty()) refuse("{}", doubts_[column]);
}

void stop_if_interrupted() {
  if (interrupt_received() != 0) fail("interrupted, so nothing was written");
}

}  // namespace scoria::paddlerec
