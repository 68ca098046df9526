#include "interop/paddlerec/columns.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/unicode.h"
#include "data/written_number.h"
#include "interop/paddlerec/lists.h"

namespace scoria::paddlerec {
namespace {

// With more numbers than this, the rest of a column is taken for mistakes. Fractions are seldom names, so fewer will
// do.
constexpr double kMostlyNumbers = 0.9, kMostlyFractions = 0.5;
// However few they are, numbers with so many values are amounts if the rest is a few words, such as "unknown".
constexpr size_t kVariedNumbers = 12, kMostPlaceholders = 3;
// A column with a value beyond so many deviations has its logarithm taken.
constexpr double kLongTail = 6;
// Whole numbers are categories as well if they have at most so many values.
constexpr size_t kMostNumberCategories = 1 << 20;
// In fewer rows, values may all differ by chance.
constexpr int64_t kEnoughRows = 50;

double signed_log(double x) { return std::copysign(std::log1p(std::abs(x)), x); }

// What ids are usually of. These count only as a whole name, since "revenue per customer" is an amount.
constexpr std::array<std::string_view, 16> kThings{"user",     "item",     "movie", "film",    "product", "account",
                                                   "session",  "customer", "shop",  "store",   "order",   "ad",
                                                   "campaign", "device",   "video", "category"};

// As "shop_id", "userId" or "diagnosis code".
bool is_named_as_id(std::string name) {
  constexpr std::array<std::string_view, 8> kEndings{"id", "ids", "uid", "sku", "zip", "zipcode", "postcode", "code"};
  std::ranges::replace_if(name, [](unsigned char letter) { return letter < 0x80 && std::isalnum(letter) == 0; }, ' ');
  if (name.find(" per ") != std::string::npos) return false;
  const std::string_view last = std::string_view(name).substr(name.rfind(' ') + 1);
  return std::ranges::count(kEndings, last) > 0 ||
         (last.ends_with("id") && std::ranges::count(kThings, last.substr(0, last.size() - 2)) > 0);
}

// Such a name makes only whole numbers ids.
bool may_name_ids(const std::string& name) {
  constexpr std::array<std::string_view, 10> kNames{"user",    "item",    "movie",    "film",  "product",
                                                    "account", "session", "customer", "index", "key"};
  return name.starts_with("column ") || name.starts_with("unnamed: ") || std::ranges::count(kNames, name) > 0;
}

// Perhaps with a minus sign, as a 64-bit hash has.
bool is_digits(std::string_view text) {
  text.remove_prefix(text.starts_with('-') ? 1 : 0);
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// pandas writes whole numbers as 7.0 in a column that has gaps.
std::string_view without_zero_fraction(std::string_view text) {
  const bool has_one = (text.ends_with(".0") || text.ends_with(",0")) && is_digits(text.substr(0, text.size() - 2));
  return text.substr(0, text.size() - (has_one ? 2 : 0));
}

// Parquet has columns of bytes, such as hashes, which JSON could not hold.
std::string as_text(std::string_view cell) {
  const std::span bytes(reinterpret_cast<const unsigned char*>(cell.data()), cell.size());
  return is_utf8(cell) ? std::string(cell) : fmt::format("0x{:02x}", fmt::join(bytes, ""));
}

double finite_number(const Cell& cell) {
  cell.reader.require_clear_mark(cell.column);
  const std::optional<double> number = cell.number();
  if (number && std::isfinite(*number)) return *number;
  refuse("{}: {} is not a {}number\n--missing {} takes it for a missing one, and --sparse makes the column categories.",
         cell.place(), quoted_excerpt(cell.text), number ? "finite " : "", quoted_excerpt(cell.text));
}

class Guess {
 public:
  Guess(std::string name, const ConvertOptions& options) : column_{.name = std::move(name)} {
    const auto is_listed = [&](const std::vector<std::string>& list) {
      return std::ranges::count(list, column_.name) > 0;
    };
    is_ignored_ = is_listed(options.ignored);
    column_.is_dense = is_listed(options.dense) && !is_ignored_;
    column_.is_sparse = is_listed(options.sparse) && !is_ignored_;
    must_be_list_ = is_listed(options.lists) && !is_ignored_;
    is_chosen_ = is_ignored_ || must_be_list_ || column_.is_dense || column_.is_sparse;
  }

  void look_at(const Cell& cell) {
    ++rows_;
    if (is_ignored_) return;
    values_.add(cell.text);
    if (cell.is_missing()) return;
    ++filled_;
    const std::optional<double> number = cell.number();
    const bool is_number = number || written_either_way(cell.text);
    numbers_ += is_number ? 1 : 0;
    if (must_be_list_ || !is_chosen_) lists_.look_at(cell.text);
    if (auto& some = is_number ? some_numbers_ : some_words_; some.size() < kVariedNumbers) some.emplace(cell.text);
    if (!is_number && has_unit(cell.text) && with_units_++ == 0)
      first_with_unit_ = fmt::format("{}: {}", cell.place(), quoted_excerpt(cell.text));
    has_fractions_ |= number && *number != std::floor(*number) && std::isfinite(*number);
    has_leading_zeros_ |=
        cell.text.size() > 1 && cell.text[0] == '0' && std::isdigit(static_cast<unsigned char>(cell.text[1])) != 0;
    // A double could not tell it from the next.
    has_long_numbers_ |= number && std::abs(*number) >= 0x1p53 && is_digits(cell.text);
  }

  void choose_kind() {
    const bool looks_like_ids =
        is_named_as_id(column_.name) ||
        ((may_name_ids(column_.name) || has_leading_zeros_ || has_long_numbers_) && !has_fractions_);
    const bool has_amounts = has_numbers() && !looks_like_ids;
    if (must_be_list_ || (!is_chosen_ && !has_numbers() && 2 * with_units_ <= filled_))
      column_.separator = lists_.separator(values_, must_be_list_);
    if (column_.separator != 0) return choose_list();
    if (!is_chosen_ && !has_amounts && !looks_like_ids && 2 * with_units_ > filled_) {
      refuse(
          "{} has a unit or a sign of currency\nRemove that to use the column as amounts; --sparse takes it as "
          "categories, and --ignore leaves it out.",
          first_with_unit_);
    }
    if (!is_chosen_) {
      column_.is_dense = has_amounts;
      column_.is_sparse = !has_amounts || !has_fractions_;
    }
    column_.is_numeric = column_.is_dense;
    column_.is_id = !column_.is_dense && numbers_ == filled_;
    column_.reason = is_chosen_ ? "as asked" : has_amounts ? "numbers" : column_.is_id ? "ids" : "text";
    if (!is_chosen_) rule_out_categories();
  }

  void measure(const Cell& cell) {
    if (column_.is_dense && !cell.is_missing()) {
      plain_.add(finite_number(cell));
      logs_.add(signed_log(*cell.number()));
    }
    if (!column_.is_sparse) return;
    if (column_.separator != 0) return measure_list(cell);
    if (std::string category = column_.category(cell); seen_.insert(category).second)
      column_.categories.push_back(std::move(category));
    if (column_.is_dense && !is_chosen_ && seen_.size() > kMostNumberCategories) column_.is_sparse = false;
  }

  Column finish() {
    const int64_t values = std::ssize(column_.categories);
    if (!is_chosen_ && column_.is_dense && (values <= 2 || 2 * values > filled_)) column_.is_sparse = false;
    if (!is_chosen_ && !column_.is_dense && values == 1) leave_out("one value throughout");
    if (!is_chosen_ && column_.is_dense && plain_.least == plain_.most && filled_ == rows_)
      leave_out("one value throughout");
    if (column_.is_dense && column_.is_sparse && !is_chosen_) column_.reason = "whole numbers that repeat";
    if (column_.separator != 0 && values == 0) leave_out("empty lists");
    if (!column_.is_sparse) column_.categories.clear();
    // Every row is as wide as this, so the longest in a hundred are cut.
    for (int64_t longer = rows_ - lengths_[0] - lengths_[1];
         column_.separator != 0 && (column_.length < 2 || 100 * longer > rows_) && column_.length < kLongestList;)
      longer -= lengths_.at(++column_.length);
    if (column_.is_dense && filled_ > 0) choose_scale();
    if (column_.is_dense && !column_.is_sparse && filled_ < rows_) {
      column_.marks_missing = true;
      column_.categories = {"", "given"};
    }
    return std::move(column_);
  }

 private:
  static bool written_either_way(std::string_view text) {
    return written_number(text, '.') || written_number(text, ',');
  }

  void choose_list() {
    column_.is_sparse = column_.is_id = true;
    column_.is_dense = false;
    column_.reason = is_chosen_                         ? "as asked"
                     : column_.separator == kInBrackets ? "lists"
                                                        : fmt::format("lists, parted by '{}'", column_.separator);
    if (!is_chosen_ && lists_.has_fractions(column_.separator)) leave_out("lists of amounts");
  }

  void measure_list(const Cell& cell) {
    const std::vector<std::string> items = column_.categories_in(cell, column_.separator);
    ++lengths_.at(std::min<size_t>(items.size(), kLongestList));
    for (const std::string& item : items) {
      if (seen_.insert(item).second) column_.categories.push_back(item);
    }
  }

  bool has_numbers() const {
    const double least = (has_fractions_ ? kMostlyFractions : kMostlyNumbers) * static_cast<double>(filled_);
    return (filled_ > 0 && static_cast<double>(numbers_) >= least) ||
           (some_numbers_.size() == kVariedNumbers && some_words_.size() <= kMostPlaceholders);
  }

  // Before they are gathered, since those of such a column would take memory for every row.
  void rule_out_categories() {
    const double most = std::min(static_cast<double>(filled_) / 2, double{kMostNumberCategories});
    if (column_.is_dense && values_.at_least() > most) column_.is_sparse = false;
    if (!column_.is_dense && !values_.has_repeats() && rows_ >= kEnoughRows) leave_out(kDiffersInEveryRow);
  }

  // As "$15", "45%" or "2,5 kg". Letters beside a whole number, or before any, may as well be a name or a code.
  static bool has_unit(std::string_view text) {
    constexpr std::string_view kDigits = "0123456789";
    const size_t first = text.find_first_of(kDigits);
    if (first == std::string_view::npos) return false;
    const std::string_view digits = text.substr(first, text.find_last_of(kDigits) + 1 - first);
    if (digits.size() == text.size() || !written_either_way(digits)) return false;
    const auto has = [&](std::string_view sign) { return text.find(sign) != std::string_view::npos; };
    return std::ranges::any_of(std::array{"%", "$", "€", "£", "¥"}, has) ||
           (first == 0 && digits.find_first_of(".,") != std::string_view::npos);
  }

  void leave_out(const char* reason) {
    column_.is_dense = column_.is_sparse = false;
    column_.reason = reason;
  }

  void choose_scale() {
    const double reach = std::max(plain_.most - plain_.mean, plain_.mean - plain_.least);
    column_.takes_log = !std::isfinite(plain_.deviation()) || reach > kLongTail * plain_.deviation();
    const Moments& moments = column_.takes_log ? logs_ : plain_;
    column_.mean = moments.mean;
    column_.deviation = moments.deviation() > 0 ? moments.deviation() : 1;
  }

  Column column_;
  bool is_ignored_ = false, is_chosen_ = false, must_be_list_ = false;
  bool has_fractions_ = false, has_leading_zeros_ = false, has_long_numbers_ = false;
  int64_t rows_ = 0, filled_ = 0, numbers_ = 0, with_units_ = 0;
  std::string first_with_unit_;
  std::set<std::string> some_numbers_, some_words_;
  DistinctValues values_;
  ListGuess lists_;
  std::array<int64_t, kLongestList + 1> lengths_{};  // How many lists have each.
  Moments plain_, logs_;
  std::unordered_set<std::string> seen_;
};

}  // namespace

std::string Cell::place() const {
  return fmt::format("{}: column '{}'", reader.table().place(line), reader.table().columns()[column]);
}

double Column::dense_value(const Cell& cell) const {
  if (cell.is_missing()) return 0;
  const double number = finite_number(cell), value = ((takes_log ? signed_log(number) : number) - mean) / deviation;
  if (!std::isfinite(static_cast<float>(value)))
    refuse("{}: {} is far beyond the training rows' numbers", cell.place(), quoted_excerpt(cell.text));
  return value;
}

std::string Column::category(const Cell& cell) const {
  if (marks_missing) return cell.is_missing() ? "" : "given";
  // Parquet's floats may come with an exponent.
  if (is_id && cell.reader.table().is_typed(cell.column) && !is_digits(cell.text) && cell.number())
    return fmt::format("{}", *cell.number());
  if (is_id) return cell.is_missing() ? "" : as_text(without_zero_fraction(cell.text));
  if (!is_numeric) return as_text(cell.text);
  if (cell.is_missing()) return "";
  // Digits stay text, since a long id would not survive as a double.
  if (cell.text.find_first_not_of("0123456789") == std::string_view::npos)
    return std::string(cell.text.substr(std::min(cell.text.find_first_not_of('0'), cell.text.size() - 1)));
  return cell.number() ? fmt::format("{}", finite_number(cell)) : as_text(cell.text);
}

std::vector<std::string> Column::categories_in(const Cell& cell, char parted_by) const {
  std::vector<std::string> items = cell.is_missing() ? std::vector<std::string>() : items_in(cell.text, parted_by);
  for (std::string& item : items) item = category({cell.reader, cell.column, item, cell.line});
  return items;
}

std::vector<Column> guess_columns(const std::vector<std::string>& names, const ConvertOptions& options,
                                  const std::function<void(const RowVisit&)>& for_each_row) {
  std::vector<Guess> guesses;
  guesses.reserve(names.size());
  for (const std::string& name : names) guesses.emplace_back(name, options);
  const auto show_cells = [&](void (Guess::*take)(const Cell&)) {
    for_each_row([&](std::span<const Cell> cells) {
      for (size_t i = 0; i < names.size(); ++i) (guesses[i].*take)(cells[i]);
    });
  };
  show_cells(&Guess::look_at);
  for (Guess& guess : guesses) guess.choose_kind();
  show_cells(&Guess::measure);
  std::vector<Column> columns(guesses.size());
  std::ranges::transform(guesses, columns.begin(), &Guess::finish);
  return columns;
}

void number_categories(std::vector<Column>& columns) {
  for (int64_t next_id = 1; Column& column : columns)
    column.first_id = std::exchange(next_id, next_id + std::ssize(column.categories));
}

std::vector<std::string> listed_columns(const std::vector<std::string>& given, const CellReader& table) {
  std::vector<std::string> names;
  for (const std::string& value : given) {
    for (const std::string& name : table.find(column_name(value)) ? std::vector{value} : split(value, ',')) {
      if (!table.find(names.emplace_back(column_name(name))))
        refuse_missing_column(table.table().path(), names.back(), table.table().columns());
    }
  }
  return names;
}

}  // namespace scoria::paddlerec
