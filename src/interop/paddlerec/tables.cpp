#include "interop/paddlerec/tables.h"

#include <chrono>
#include <sstream>

#include "base/console.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/external_sort.h"
#include "data/row_text.h"

namespace scoria::paddlerec {
namespace {

// With fewer rows, validation would be too noisy to stop by. With many, a twentieth is enough.
constexpr int64_t kFewestToValidate = 500, kManyRows = 40000;

// A number as it is, or a date in seconds.
double time_in(const Cell& cell) {
  if (const double number = cell.number().value_or(NAN); std::isfinite(number)) return number;
  const std::string text = replace_all(replace_all(std::string(cell.text), "T", " "), "Z", "");
  // Not 01/02/2026, which is either of two days, nor a year of two digits, which could stand anywhere.
  constexpr std::chrono::sys_days kFourDigits = std::chrono::year{1000} / 1 / 1;
  for (const std::string date : {"%F", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y"}) {
    for (const char* clock : {" %T", " %T%Ez", " %R", ""}) {
      std::istringstream stream(text);
      std::chrono::sys_time<std::chrono::duration<double>> time;
      if (std::chrono::from_stream(stream, (date + clock).c_str(), time) && stream.peek() == EOF && time >= kFourDigits)
        return time.time_since_epoch().count();
    }
  }
  refuse("{}: {} is neither a number nor a time such as 2026-03-31 14:05:00", cell.place(), quoted_excerpt(cell.text));
}

char delimiter_named(const std::string& name) {
  if (name == "tab" || name == "\\t") return '\t';
  if (name.size() > 1) refuse("--delimiter {}: expected one character, or tab", name);
  if (name.find_first_of("\"\r\n") != std::string::npos)
    refuse("--delimiter: a quote or a line break cannot part columns");
  return name.empty() ? '\0' : name[0];
}

}  // namespace

Tables::Tables(const ConvertOptions& options, const Encoding& encoding, const std::string& column)
    : options_(options), time_(encoding.time) {
  const char delimiter = delimiter_named(options.delimiter);
  if (!options.decimal.empty()) reading_.mark = options.decimal == "comma" ? ',' : '.';
  reading_.earlier_marks = encoding.decimal_marks;
  reading_.missing.insert(encoding.missing_words.begin(), encoding.missing_words.end());
  const auto open = [&](const std::string& file) {
    const CellReader& table =
        readers_.emplace_back(open_table(file, column, delimiter, split(options.columns, ',')), reading_);
    if (table.rows() == 0) refuse("{}: there are no rows under its header", file);
    if (options.like.empty() && readers_.size() == 1) reading_.earlier_marks = table.written_marks();
    return table.rows();
  };
  for (const std::string& file : options.files) rows_ += open(file);
  if (!options.test.empty()) open(options.test);
}

void Tables::warn_of_other_columns() const {
  for (size_t i = 1; i < options_.files.size(); ++i) {
    for (const std::string& name : readers_[i].table().columns()) {
      if (!first().find(name))
        warn("{}: the first table has no column {}, so it is left out", options_.files[i], quoted_excerpt(name));
    }
  }
}

// Rows of one time stay on one side.
void Tables::split_by_time() {
  ExternalSort times;
  for_each_row({}, [&](const TableRow& row) { times.add(SortKey().real(row.time).bytes()); });
  const int64_t kept = options_.test.empty() ? rows_ - rows_ / 5 : rows_, trained = kept - kept / one_validated_in();
  double earliest = 0;
  for (int64_t place = 0; const std::optional<std::string> key = times.next(); ++place) {
    const double time = SortedRecord(*key).real();
    if (place == 0) earliest = time;
    if (time == earliest) continue;
    if (place >= trained && rows_ >= kFewestToValidate && !validation_from_) validation_from_ = time;
    if (place >= kept) test_from_ = std::min(test_from_, time);
  }
  if (options_.test.empty() && rows_ >= 5 && std::isinf(test_from_))
    refuse("--time {}: all rows have one time, so none comes later", time_);
}

// Sampled negatives may follow each positive in a fixed number, and every fifth row is then no fair sample.
void Tables::split_by_stride(const Label& label) {
  constexpr double kMostDeviations = 4;
  if (!options_.test.empty()) return;
  Moments all, held_out;
  for_each_row({label.name}, [&](const TableRow& row) {
    const double value = label.value_of(row.cells[0]);
    all.add(value);
    if (row.share == kTest) held_out.add(value);
  });
  is_test_scattered_ =
      std::abs(held_out.mean - all.mean) * std::sqrt(held_out.count) > kMostDeviations * all.deviation();
  if (is_test_scattered_)
    note("the labels follow a pattern, so a random fifth of the rows is held out, and not every fifth");
}

int64_t Tables::one_validated_in() const { return rows_ >= kManyRows ? 20 : 10; }

Share Tables::share_of(int64_t row, double time) const {
  if (options_.test.empty() &&
      (time_.empty() ? (is_test_scattered_ ? hash64("test " + std::to_string(row)) : row) % 5 == 4
                     : time >= test_from_))
    return kTest;
  if (validation_from_) return time >= *validation_from_ ? kValidation : kTrain;
  // Not at a fixed stride, which could meet a pattern in the rows.
  return rows_ >= kFewestToValidate && hash64(std::to_string(row)) % one_validated_in() == 0 ? kValidation : kTrain;
}

void Tables::for_each_row(const std::vector<std::string>& names, const std::function<void(const TableRow&)>& visit,
                          bool with_test) const {
  std::vector<std::string> read = names;
  if (!time_.empty()) read.push_back(time_);
  int64_t row = 0;
  for (size_t number = 0; number < (with_test ? readers_.size() : options_.files.size()); ++number) {
    const CellReader& reader = readers_[number];
    std::vector<Cell> chosen;
    for (const std::string& name : read) {
      if (!reader.find(name)) refuse_missing_column(reader.table().path(), name, reader.table().columns());
      chosen.push_back({reader, *reader.find(name)});
    }
    reader.table().for_each_row([&](std::span<const std::string_view> cells, int64_t line) {
      stop_if_interrupted();
      for (Cell& cell : chosen) std::tie(cell.text, cell.line) = std::pair(cells[cell.column], line);
      const double time = time_.empty() ? 0 : time_in(chosen.back());
      const bool is_split = number < options_.files.size() && options_.like.empty();
      visit({is_split ? share_of(row, time) : kTest, row, time, std::span(chosen).first(names.size())});
      ++row;
    });
  }
}

}  // namespace scoria::paddlerec
