// Text tables. Arrow parses the records; this finds the delimiter and the header, and checks each row.
#include <algorithm>
#include <optional>

#include "base/environment.h"
#include "base/error.h"
#include "base/module.h"
#include "base/text.h"
#include "data/csv/csv.h"
#include "data/table_file.h"
#include "data/text_reader.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

constexpr std::string_view kDelimiters = ",;\t|";
// A header is sought in so many records, and judged by so many after it.
constexpr size_t kMostTitleRecords = 50, kJudgedRecords = 20;

struct Record {
  std::vector<std::string> cells;
  int64_t line = 0, last_line = 0;

  size_t filled_cells() const { return cells.size() - std::ranges::count(cells, ""); }
};

// Arrow sees a quote only at a cell's very start. Within a quoted cell, quotes come in pairs or close it, so the
// padding that is dropped here is never text that counts.
void append_without_padding_before_quotes(std::string_view line, char delimiter, std::string& text) {
  const std::string_view padding = delimiter == '\t' ? " " : delimiter == ' ' ? "\t" : " \t";
  for (size_t quote = line.find('"'), from = 0; quote != std::string_view::npos; quote = line.find('"', from)) {
    const size_t start = line.substr(0, quote).find_last_not_of(padding) + 1;
    from = std::min(line.find_first_not_of('"', quote), line.size());
    const size_t next = line.find_first_not_of(padding, from);
    const bool is_whole_cell = next == std::string_view::npos || line[next] == delimiter;
    if (start == quote || (start > 0 && line[start - 1] != delimiter) || ((from - quote) % 2 == 0 && !is_whole_cell))
      continue;
    text += line.substr(0, start);
    line.remove_prefix(quote);
    from -= quote;
  }
  text += line;
}

class Records {
 public:
  // Returning false ends the reading.
  using Visit = std::function<bool(const Record&)>;

  Records(const Path& file, char delimiter, size_t usual_cells = 1)
      : file_(file), reader_(file), delimiter_(delimiter), usual_cells_(static_cast<int>(usual_cells)) {}

  void skip_lines(int64_t count) {
    while (reader_.line_number() < count && reader_.next_whole_line(kLongestRow)) {
    }
    record_.last_line = count;
  }

  // Passes over those with nothing in any cell. A title need not close its quotes, so `joins_lines` can be off.
  void for_each(const Visit& visit, bool joins_lines = true) {
    constexpr size_t kParsedBytes = 1 << 16;
    std::string text;
    // What a block leaves is parsed again, so blocks grow with it.
    while (!has_stopped_ && text.size() <= kLongestRow &&
           add_lines(text, joins_lines ? std::max(kParsedBytes, 2 * text.size()) : 1)) {
      if (!joins_lines && text.size() > 1) text.pop_back();
      text.erase(0, parse(text, !joins_lines, visit));
    }
    if (!has_stopped_ && !text.empty())
      refuse("{}:{}: a quote opens here and never closes", file_.string(), record_.last_line + 1);
  }

 private:
  // False if there were none.
  bool add_lines(std::string& text, size_t wanted_bytes) {
    const size_t before = text.size();
    while (text.size() < wanted_bytes) {
      const std::optional<std::string_view> line = reader_.next_whole_line(kLongestRow);
      if (!line) break;
      append_without_padding_before_quotes(without_byte_order_mark(*line), delimiter_, text);
      text += '\n';
    }
    return text.size() > before;
  }

  // Gives the bytes that it has used.
  size_t parse(std::string_view text, bool closes_quote, const Visit& visit) {
    static const auto parse_csv = [] {
      decltype(&scoria_parse_csv) function = nullptr;
      Module(module_directory() / "csv.so").bind(function, "scoria_parse_csv");
      return function;
    }();
    CsvRequest request{text, delimiter_, usual_cells_, closes_quote, [&](std::span<const std::string_view> cells) {
                         take(cells);
                         has_stopped_ = record_.filled_cells() > 0 && !visit(record_);
                         return !has_stopped_;
                       }};
    parse_csv(request);
    if (!request.error.empty()) fail("{}: {}", file_.string(), request.error);
    return request.parsed_bytes;
  }

  void take(std::span<const std::string_view> cells) {
    record_.line = ++record_.last_line;
    if (cells.size() > kMostColumns)
      refuse("{}:{}: the row has more than {} cells", file_.string(), record_.line, with_commas(kMostColumns));
    record_.cells.resize(cells.size());
    for (size_t i = 0; i < cells.size(); ++i) {
      record_.last_line += std::ranges::count(cells[i], '\n');
      record_.cells[i] = trimmed(cells[i]);
    }
  }

  const Path& file_;
  TextReader reader_;
  char delimiter_;
  int usual_cells_;
  Record record_;
  bool has_stopped_ = false;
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
  try {
    const auto keep = [&](const Record& record) {
      lines.push_back(record);
      return lines.size() < kMostTitleRecords + kJudgedRecords;
    };
    Records(file, delimiter).for_each(keep, joins_lines);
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

std::string delimiters_to_try(char given) { return given != 0 ? std::string(1, given) : std::string(kDelimiters); }

[[noreturn]] void refuse_two_delimiters(const Path& file, const HeaderRow& first, const HeaderRow& second) {
  refuse("{}:{}: either {:?} or {:?} could part the columns; choose with --delimiter", file.string(), first.record.line,
         first.delimiter, second.delimiter);
}

HeaderRow find_header(const Path& file, const std::string& column, char given_delimiter) {
  std::vector<HeaderRow> all, naming;
  for (const char delimiter : delimiters_to_try(given_delimiter)) {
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
    refuse_two_delimiters(file, best, other);
  }
  return best;
}

// One that stands before the first line. If that line has the same names, in any order, it is the header after all.
HeaderRow given_header(const Path& file, const std::vector<std::string>& names, char given_delimiter) {
  std::vector<HeaderRow> fitting;
  HeaderRow widest;
  for (const char delimiter : delimiters_to_try(given_delimiter)) {
    std::vector<HeaderRow> rows = possible_headers(file, delimiter, /*joins_lines=*/true);
    if (rows.empty()) rows = possible_headers(file, delimiter, /*joins_lines=*/false);
    if (rows.empty()) continue;
    const std::vector<std::string>& cells = rows[0].record.cells;
    if (std::ranges::is_permutation(names_in(rows[0].record), names_in({names}))) return rows[0];
    if (cells.size() > widest.record.cells.size()) widest = rows[0];
    if (cells.size() == names.size() || (cells.size() == names.size() + 1 && cells.back().empty()))
      fitting.push_back(rows[0]);
  }
  if (widest.record.cells.empty()) refuse("{}: the file is empty", file.string());
  if (fitting.empty()) {
    refuse("{}:{}: the first row has {}, but --columns names {}", file.string(), widest.record.line,
           count_of(widest.record.cells.size(), "cell"), names.size());
  }
  std::ranges::stable_sort(fitting, std::greater(), &HeaderRow::fitting_rows);
  if (names.size() > 1 && fitting.size() > 1 && fitting[0].fitting_rows == fitting[1].fitting_rows)
    refuse_two_delimiters(file, fitting[0], fitting[1]);
  const bool ends_in_delimiter = fitting[0].record.cells.size() > names.size();
  return {fitting[0].delimiter, {names}, ends_in_delimiter ? 0 : fitting[0].fitting_rows + 1};
}

class DelimitedTable final : public TableFile {
 public:
  DelimitedTable(const Path& file, HeaderRow header) : TableFile(file), header_(std::move(header)) {
    name_columns(header_.record.cells);
  }

  void for_each_row(const Visit& visit) const override {
    Records records(path(), header_.delimiter, columns().size());
    records.skip_lines(header_.record.last_line);
    std::vector<std::string_view> cells;
    records.for_each([&](const Record& record) {
      // Files that were joined repeat their header.
      if (record.cells == header_.record.cells) return true;
      check_quotes(record);
      check_count(record);
      cells.assign(record.cells.begin(), record.cells.end());
      cells.resize(columns().size());
      visit(cells, record.line);
      return true;
    });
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

std::unique_ptr<TableFile> open_delimited(const Path& file, const std::string& column, char delimiter,
                                          const std::vector<std::string>& names) {
  return std::make_unique<DelimitedTable>(
      file, names.empty() ? find_header(file, column, delimiter) : given_header(file, names, delimiter));
}

}  // namespace scoria::inline data
