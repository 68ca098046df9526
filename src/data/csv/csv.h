#pragma once

// The interface of the module csv.so, which is Arrow's parser.

#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace scoria::inline data {

struct CsvRequest {
  std::string_view text;
  char delimiter = ',';
  int usual_cells = 1;        // Records with another number are slower to parse.
  bool closes_quote = false;  // The text's end also ends a record whose quote is open.
  // An empty line gives empty cells. Returning false ends the parsing.
  std::function<bool(std::span<const std::string_view>)> on_record;

  // Results.
  size_t parsed_bytes = 0;  // The rest is a record that has not ended.
  std::string error;
};

extern "C" __attribute__((visibility("default"))) void scoria_parse_csv(CsvRequest& request);

}  // namespace scoria::inline data
