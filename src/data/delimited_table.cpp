// Text tables as in RFC 4180, with any of the usual delimiters, padding, and a title above the header.
#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "data/table_file.h"
#include "data/text_reader.h"
#include "data/unicode.h"

namespace scoria {
namespace {

constexpr std::string_view kDelimiters = ",;\t|";
// A header is sought in so many records, and judged by so many after it.
constexpr size_t kMostTitleRecords = 50, kJudgedRecords = 20;

struct Record {
  std::vector<std::string> cells;
  int64_t line = 0, last_line = 0;

  size_t filled_cells() const { return cells.size() - std::ranges::count(cells, ""); }
};

class Records {
 public:
  Records(const Path& file, char delimiter) : file_(file), reader_(file), delimiter_(delimiter) {}

  void skip_to_line(int64_t line) {
    while (reader_.line_number() + 1 < line && next_line()) {
    }
  }

  // Passes over those with nothing in any cell. A title need not close its quotes, so `joins_lines` can be off.
  bool next(Record& record, bool joins_lines = true) {
    do {
      if (!next_line()) return false;
      record.line = reader_.line_number();
      record.cells.clear();
      for (bool has_more = true; has_more; rest_.remove_prefix(has_more ? 1 : 0)) {
        if (record.cells.size() == kMostColumns)
          refuse("{}:{}: the row has more than {} cells", file_.string(), reader_.line_number(),
                 with_commas(kMostColumns));
        read_cell(record.cells.emplace_back(), joins_lines);
        has_more = !rest_.empty();
      }
    } while (record.filled_cells() == 0);
    record.last_line = reader_.line_number();
    return true;
  }

 private:
  bool next_line() {
    const std::optional<std::string_view> line = reader_.next_whole_line(kLongestRow);
    if (!line) return false;
    rest_ = without_byte_order_mark(*line);
    return true;
  }

  // Leaves the rest of the line at a delimiter, or empty.
  void read_cell(std::string& cell, bool joins_lines) {
    while (!rest_.empty() && rest_[0] != delimiter_ && (rest_[0] == ' ' || rest_[0] == '\t')) rest_.remove_prefix(1);
    if (rest_.starts_with('"')) read_quoted(cell, joins_lines);
    const size_t end = std::min(rest_.find(delimiter_), rest_.size());
    cell += rest_.substr(0, end);
    rest_.remove_prefix(end);
    if (const std::string_view inner = trimmed(cell); inner.size() < cell.size()) cell = std::string(inner);
  }

  void read_quoted(std::string& cell, bool joins_lines) {
    const int64_t first_line = reader_.line_number();
    rest_.remove_prefix(1);
    while (true) {
      const size_t quote = std::min(rest_.find('"'), rest_.size());
      cell += rest_.substr(0, quote);
      rest_.remove_prefix(quote);
      if (rest_.starts_with("\"\"")) {
        cell += '"';
        rest_.remove_prefix(2);
      } else if (!rest_.empty() || !joins_lines) {
        return rest_.remove_prefix(rest_.empty() ? 0 : 1);
      } else if (cell.size() < kLongestRow && next_line()) {
        cell += '\n';
      } else {
        refuse("{}:{}: a quote opens here and never closes", file_.string(), first_line);
      }
    }
  }

  const Path& file_;
  TextReader reader_;
  char delimiter_;
  std::string_view rest_;
};

struct HeaderRow {
  char delimiter = 0;
  Record record;
  size_t fitting_rows = 0;

  auto merit() const { return std::tuple(record.filled_cells() > 1, fitting_rows, record.filled_cells()); }
};

std::vector<std::string> names_in(const Record& record) {
  std::vector<std::string> names(record.cells.size());
  std::ranges::transform(record.cells, names.begin(), column_name);
  return names;
}

// Every line that could be the header, under that delimiter.
std::vector<HeaderRow> possible_headers(const Path& file, char delimiter, bool joins_lines) {
  std::vector<Record> lines;
  Records records(file, delimiter);
  try {
    for (Record record; lines.size() < kMostTitleRecords + kJudgedRecords && records.next(record, joins_lines);)
      lines.push_back(record);
  } catch (const Error&) {
    // The quote that never closes may be a title's.
    if (!joins_lines) throw;
  }
  std::vector<HeaderRow> headers;
  for (size_t i = 0; i < std::min(lines.size(), kMostTitleRecords); ++i) {
    const auto following = std::span(lines).subspan(i + 1, std::min(kJudgedRecords, lines.size() - i - 1));
    const auto fits = [&](const Record& row) { return row.cells.size() == lines[i].cells.size(); };
    headers.push_back({delimiter, lines[i], static_cast<size_t>(std::ranges::count_if(following, fits))});
  }
  return headers;
}

HeaderRow find_header(const Path& file, const std::string& column, char given_delimiter) {
  std::vector<HeaderRow> all, naming;
  for (const char delimiter : given_delimiter != 0 ? std::string_view(&given_delimiter, 1) : kDelimiters) {
    for (const bool joins_lines : {true, false})
      std::ranges::move(possible_headers(file, delimiter, joins_lines), std::back_inserter(all));
  }
  if (all.empty()) refuse("{}: the file is empty", file.string());
  std::ranges::copy_if(all, std::back_inserter(naming), [&](const HeaderRow& header) {
    return std::ranges::count(names_in(header.record), column) > 0;
  });
  if (naming.empty())
    refuse_missing_column(file, column, names_in(std::ranges::max(all, {}, &HeaderRow::merit).record));
  // A title may have the column's name too, but it fills fewer cells.
  const auto filled = [](const HeaderRow& header) { return header.record.filled_cells(); };
  HeaderRow best = std::ranges::max(naming, {}, filled);
  for (const HeaderRow& other : naming) {
    if (other.delimiter == best.delimiter || other.merit() != best.merit() || filled(best) == 1) continue;
    refuse("{}:{}: either {:?} or {:?} could part the columns; choose with --delimiter", file.string(),
           best.record.line, best.delimiter, other.delimiter);
  }
  return best;
}

class DelimitedTable final : public TableFile {
 public:
  DelimitedTable(const Path& file, HeaderRow header) : TableFile(file), header_(std::move(header)) {
    name_columns(header_.record.cells);
  }

  void for_each_row(const Visit& visit) const override {
    Records records(path(), header_.delimiter);
    records.skip_to_line(header_.record.last_line + 1);
    std::vector<std::string_view> cells;
    for (Record record; records.next(record);) {
      // Files that were joined repeat their header.
      if (record.cells == header_.record.cells) continue;
      check_quotes(record);
      check_count(record);
      cells.assign(record.cells.begin(), record.cells.end());
      cells.resize(columns().size());
      visit(cells, record.line);
    }
  }

  std::string place(int64_t number) const override { return fmt::format("{}:{}", path().string(), number); }
  char delimiter() const override { return header_.delimiter; }

 private:
  // A title that begins with a quote, and an inch mark further down, would make one cell of all the rows between.
  void check_quotes(const Record& record) const {
    const int64_t lines = record.last_line - record.line + 1;
    if (lines < (header_.delimiter == '\t' ? 2 : 3)) return;
    auto delimiters = std::ssize(record.cells) - 1;
    for (const std::string& cell : record.cells) delimiters += std::ranges::count(cell, header_.delimiter);
    if (delimiters != lines * (std::ssize(columns()) - 1)) return;
    refuse(
        "{}: a quote opens here and closes in line {}, but each of those lines looks like a row; double a quote that "
        "is part of the text, and quote its cell",
        place(record.line), record.last_line);
  }

  // A delimiter may end a line or not, whether or not the header has one.
  void check_count(const Record& record) const {
    const size_t count = record.cells.size(), expected = columns().size();
    if (count == expected || (count + 1 == expected && header_.record.cells.back().empty())) return;
    if (count == expected + 1 && record.cells.back().empty() && header_.fitting_rows == 0) return;
    const std::string cause = count < expected ? fmt::format("it ends before the column '{}'", columns()[count])
                              : header_.delimiter == ','
                                  ? "a cell with a comma in it, a decimal comma too, needs quotes"
                                  : fmt::format("a cell with a {:?} in it needs quotes", header_.delimiter);
    refuse("{}: the row has {}, but the header has {}; {}", place(record.line), count_of(count, "cell"), expected,
           cause);
  }

  HeaderRow header_;
};

}  // namespace

std::unique_ptr<TableFile> open_delimited(const Path& file, const std::string& column, char delimiter) {
  return std::make_unique<DelimitedTable>(file, find_header(file, column, delimiter));
}

}  // namespace scoria
