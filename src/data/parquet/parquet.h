#pragma once

// The interface of the module parquet.so.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::inline data {

struct ParquetRequest {
  std::string file, column;
  // Called for each value that is not null. Returning false ends the reading.
  std::function<bool(std::string_view)> on_text;
  std::function<void()> on_row_group_end;

  // Results.
  std::string error;
  bool has_column = false;
  std::vector<std::string> columns;
};

extern "C" __attribute__((visibility("default"))) void scoria_read_parquet(ParquetRequest& request);

// Every column as text. A null is empty.
struct ParquetTableRequest {
  std::string file;
  // Without it, only the columns' names are read.
  std::function<void(const std::vector<std::string_view>&)> on_row;
  // In its place: each row as the JSON of an object, with lists and records, and without nulls. False ends the reading.
  std::function<bool(std::string_view)> on_record;

  // Results.
  std::string error;
  std::vector<std::string> columns;
  std::vector<bool> are_numbers;
  std::vector<std::string> left_out;  // Those that hold records, or lists of lists. A plain list comes as JSON.
};

extern "C" __attribute__((visibility("default"))) void scoria_read_parquet_table(ParquetTableRequest& request);

}  // namespace scoria::inline data
