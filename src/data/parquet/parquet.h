#pragma once

// The interface of the module parquet.so.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace scoria {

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

}  // namespace scoria
