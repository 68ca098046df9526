#include "data/table_file.h"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <fstream>

#include "base/environment.h"
#include "base/error.h"
#include "base/module.h"
#include "base/text.h"
#include "data/row_text.h"
#include "data/text_reader.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

bool starts_with(const Path& file, std::string_view magic) {
  std::string start(magic.size(), '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start == magic;
}

class ParquetTable final : public TableFile {
 public:
  explicit ParquetTable(const Path& file) : TableFile(file) {
    const ParquetTableRequest request = read_parquet_table({file});
    name_columns(request.columns);
    are_numbers_ = request.are_numbers;
    for (const std::string& name : request.left_out)
      warn_about(file,
                 fmt::format("the column {} holds records or lists of lists, so it is left out", quoted_excerpt(name)));
  }

  void for_each_row(const Visit& visit) const override {
    int64_t number = 0;
    std::vector<std::string_view> cells;
    read_parquet_table({path(), [&](const std::vector<std::string_view>& stored) {
                          cells.resize(stored.size());
                          std::ranges::transform(stored, cells.begin(), trimmed);
                          visit(cells, ++number);
                        }});
  }

  std::string place(int64_t number) const override { return fmt::format("{}: row {}", path().string(), number); }
  bool is_typed(size_t column) const override { return are_numbers_[column]; }

 private:
  std::vector<bool> are_numbers_;
};

}  // namespace

void TableFile::name_columns(std::span<const std::string> written) {
  for (const std::string& text : written) {
    std::string name = column_name(text);
    if (name.empty()) name = fmt::format("column {}", columns_.size() + 1);
    if (!places_.emplace(name, columns_.size()).second)
      refuse("{}: two columns are named {}; rename one, or if that line is a row, give rec convert --columns",
             path_.string(), quoted_excerpt(name));
    columns_.push_back(std::move(name));
  }
}

std::optional<size_t> TableFile::find(const std::string& column) const {
  const auto found = places_.find(column);
  return found == places_.end() ? std::nullopt : std::optional(found->second);
}

std::string column_name(std::string_view written) {
  std::string name;
  for (const char32_t letter : code_points(repair_utf8(written)))
    append_utf8(name, letter == U'\u00a0' || letter == U'\n' ? U' ' : utf8proc_tolower(static_cast<int32_t>(letter)));
  return std::string(trimmed(name));
}

std::unique_ptr<TableFile> open_table(const Path& file, const std::string& column, char delimiter,
                                      const std::vector<std::string>& names) {
  require_regular_file(file);
  if (starts_with(file, "PK\x03\x04") || starts_with(file, "\xd0\xcf\x11\xe0"))
    refuse("{}: a workbook or a ZIP archive; save the table as CSV, TSV or Parquet", file.string());
  std::unique_ptr<TableFile> table =
      is_parquet(file) ? std::make_unique<ParquetTable>(file) : open_delimited(file, column, delimiter, names);
  if (!table->find(column)) refuse_missing_column(file, column, table->columns());
  return table;
}

void refuse_missing_column(const Path& file, const std::string& column, const std::vector<std::string>& found) {
  constexpr size_t kMostShown = 20;
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(found.size(), kMostShown); ++i) shown.push_back(quoted_excerpt(found[i]));
  const std::string near = closest_match(column, found);
  refuse("{}: no header names the column {}{}\nColumns found: {}{}", file.string(), quoted_excerpt(column),
         near.empty() ? "; a table needs a line with its columns' names, or in rec convert --columns"
                      : "; did you mean " + quoted_excerpt(near) + "?",
         fmt::join(shown, ", "), found.size() > kMostShown ? ", ..." : "");
}

void require_regular_file(const Path& file) {
  std::error_code error;
  if (!std::filesystem::exists(file, error)) refuse("{}: there is no such file", file.string());
  if (!std::filesystem::is_regular_file(file, error))
    refuse("{}: not a plain file, which it must be to be read more than once", file.string());
}

bool is_parquet(const Path& file) { return starts_with(file, "PAR1"); }

ParquetTableRequest read_parquet_table(ParquetTableRequest request) {
  decltype(&scoria_read_parquet_table) read_table = nullptr;
  Module(module_directory() / "parquet.so").bind(read_table, "scoria_read_parquet_table");
  read_table(request);
  if (!request.error.empty()) refuse("{}: {}", request.file, request.error);
  return request;
}

}  // namespace scoria::inline data
