#include "rec/columns.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_set>
#include <utility>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/unicode.h"
#include "data/written_number.h"

namespace scoria::rec {
namespace {

// With more numbers than this, the rest of a column is taken for mistakes. Fractions are seldom names, so fewer will
// do.
constexpr double kMostlyNumbers = 0.9, kMostlyFractions = 0.5;
// A column with a value beyond so many deviations has its logarithm taken.
constexpr double kLongTail = 6;
// Whole numbers are categories as well if they have at most so many values.
constexpr size_t kMostNumberCategories = 1 << 20;
// In fewer rows, values may all differ by chance.
constexpr int64_t kEnoughRows = 50;

double signed_log(double x) { return std::copysign(std::log1p(std::abs(x)), x); }

bool is_named_as_id(std::string name) {
  // The first must be the whole name, since "revenue per customer" is an amount. The others may end one.
  constexpr std::array<std::string_view, 10> kNames{"user",    "item",    "movie",    "film",  "product",
                                                    "account", "session", "customer", "index", "key"};
  constexpr std::array<std::string_view, 12> kEndings{"id",        "ids", "uid", "userid",  "itemid",   "movieid",
                                                      "productid", "sku", "zip", "zipcode", "postcode", "code"};
  if (name.starts_with("column ") || name.starts_with("unnamed: ") || std::ranges::count(kNames, name) > 0) return true;
  std::ranges::replace_if(name, [](unsigned char letter) { return letter < 0x80 && std::isalnum(letter) == 0; }, ' ');
  return std::ranges::count(kEndings, std::string_view(name).substr(name.rfind(' ') + 1)) > 0;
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

class Guess {
 public:
  Guess(std::string name, const ConvertOptions& options) : column_{.name = std::move(name)} {
    const auto is_listed = [&](const std::vector<std::string>& list) {
      return std::ranges::count(list, column_.name) > 0;
    };
    is_ignored_ = is_listed(options.ignored);
    column_.is_dense = is_listed(options.dense) && !is_ignored_;
    column_.is_sparse = is_listed(options.sparse) && !is_ignored_;
    is_chosen_ = is_ignored_ || column_.is_dense || column_.is_sparse;
  }

  void look_at(const Cell& cell) {
    ++rows_;
    if (is_ignored_ || cell.is_missing()) return;
    ++filled_;
    const std::optional<double> number = cell.number();
    numbers_ += number || written_either_way(cell.text) ? 1 : 0;
    with_units_ += !number && has_unit(cell.text) ? 1 : 0;
    has_fractions_ |= number && *number != std::floor(*number) && std::isfinite(*number);
    has_leading_zeros_ |=
        cell.text.size() > 1 && cell.text[0] == '0' && std::isdigit(static_cast<unsigned char>(cell.text[1])) != 0;
  }

  void choose_kind() {
    const bool is_id = (is_named_as_id(column_.name) || has_leading_zeros_) && !has_fractions_;
    const bool has_amounts = filled_ > 0 &&
                             static_cast<double>(numbers_) >=
                                 (has_fractions_ ? kMostlyFractions : kMostlyNumbers) * static_cast<double>(filled_) &&
                             !is_id;
    if (!is_chosen_) {
      column_.is_dense = has_amounts;
      column_.is_sparse = !has_amounts || !has_fractions_;
    }
    if (!is_chosen_ && !has_amounts && 2 * with_units_ > filled_)
      warn(
          "column '{}': its numbers have a unit or a sign of currency, so they count as text; remove that to use them "
          "as amounts",
          column_.name);
    column_.is_numeric = column_.is_dense || (numbers_ == filled_ && !has_fractions_);
    column_.reason = is_chosen_ ? "as asked" : has_amounts ? "numbers" : column_.is_numeric ? "ids" : "text";
  }

  void measure(const Cell& cell) {
    if (column_.is_dense && !cell.is_missing()) {
      plain_.add(finite_number(cell));
      logs_.add(signed_log(*cell.number()));
    }
    if (!column_.is_sparse) return;
    if (std::string category = column_.category(cell); seen_.insert(category).second)
      column_.categories.push_back(std::move(category));
    if (column_.is_dense && !is_chosen_ && seen_.size() > kMostNumberCategories) column_.is_sparse = false;
  }

  Column finish() {
    const int64_t values = std::ssize(column_.categories);
    if (!is_chosen_ && column_.is_dense && (values <= 2 || 2 * values > rows_)) column_.is_sparse = false;
    if (!is_chosen_ && !column_.is_dense && values == 1) leave_out("one value throughout");
    if (!is_chosen_ && !column_.is_dense && values == rows_ && rows_ >= kEnoughRows)
      leave_out("a different value in every row");
    if (!is_chosen_ && column_.is_dense && plain_.least == plain_.most && filled_ == rows_)
      leave_out("one value throughout");
    if (column_.is_dense && column_.is_sparse && !is_chosen_) column_.reason = "whole numbers that repeat";
    if (!column_.is_sparse) column_.categories.clear();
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

  // As "$15", "45%" or "2,5 kg". Letters beside a whole number may as well be a name.
  static bool has_unit(std::string_view text) {
    constexpr std::string_view kDigits = "0123456789";
    const size_t first = text.find_first_of(kDigits);
    if (first == std::string_view::npos) return false;
    const std::string_view digits = text.substr(first, text.find_last_of(kDigits) + 1 - first);
    const auto has = [&](std::string_view sign) { return text.find(sign) != std::string_view::npos; };
    return digits.size() < text.size() && std::ranges::any_of(std::array{".", ",", "%", "$", "€", "£", "¥"}, has) &&
           written_either_way(digits);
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
  bool is_ignored_ = false, is_chosen_ = false, has_fractions_ = false, has_leading_zeros_ = false;
  int64_t rows_ = 0, filled_ = 0, numbers_ = 0, with_units_ = 0;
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
  if (!is_numeric) return as_text(cell.text);
  if (cell.is_missing()) return "";
  // Digits stay text, since a long id would not survive as a double.
  if (cell.text.find_first_not_of("0123456789") == std::string_view::npos)
    return std::string(cell.text.substr(std::min(cell.text.find_first_not_of('0'), cell.text.size() - 1)));
  return cell.number() ? fmt::format("{}", finite_number(cell)) : as_text(cell.text);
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
  std::vector<Column> columns;
  int64_t next_id = 1;
  for (Guess& guess : guesses) {
    Column& column = columns.emplace_back(guess.finish());
    column.first_id = std::exchange(next_id, next_id + std::ssize(column.categories));
  }
  return columns;
}

}  // namespace scoria::rec
