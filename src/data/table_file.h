#pragma once

// A table with named columns: delimited text, however it was saved, or Parquet.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "data/parquet/parquet.h"

namespace scoria::inline data {

class TableFile {
 public:
  // Cells have no padding. The number is the line on which the row begins, or in Parquet the row's own.
  using Visit = std::function<void(std::span<const std::string_view> cells, int64_t number)>;

  virtual ~TableFile() = default;

  // May be called again. Refuses a row with too many cells or too few.
  virtual void for_each_row(const Visit& visit) const = 0;
  virtual std::string place(int64_t number) const = 0;
  // 0 for Parquet.
  virtual char delimiter() const { return 0; }
  // Whether the file stores the column as numbers, which then always come with a decimal point.
  virtual bool is_typed(size_t /*column*/) const { return false; }

  const Path& path() const { return path_; }
  // As column_name gives them.
  const std::vector<std::string>& columns() const { return columns_; }
  std::optional<size_t> find(const std::string& column) const;

 protected:
  explicit TableFile(Path path) : path_(std::move(path)) {}
  // Refuses two of one name.
  void name_columns(std::span<const std::string> written);

 private:
  Path path_;
  std::vector<std::string> columns_;
  std::map<std::string, size_t> places_;
};

// Without padding or letter case.
std::string column_name(std::string_view written);

// The header is the line that names `column`; a title may stand above it. A `delimiter` of 0 is guessed. `names` are
// for delimited text that has no header.
std::unique_ptr<TableFile> open_table(const Path& file, const std::string& column, char delimiter = 0,
                                      const std::vector<std::string>& names = {});
std::unique_ptr<TableFile> open_delimited(const Path& file, const std::string& column, char delimiter,
                                          const std::vector<std::string>& names = {});

[[noreturn]] void refuse_missing_column(const Path& file, const std::string& column,
                                        const std::vector<std::string>& found);
// Refuses a pipe, which could be read only once.
void require_regular_file(const Path& file);
bool is_parquet(const Path& file);
// Gives the request back with its results, or refuses the file.
ParquetTableRequest read_parquet_table(ParquetTableRequest request);

}  // namespace scoria::inline data
