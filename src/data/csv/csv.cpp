// Arrow's table reader wants every row to have the same cells, and knows no line numbers, so this calls its parser.
#include "data/csv/csv.h"

#include <arrow/buffer.h>
#include <arrow/csv/parser.h>
#include <arrow/memory_pool.h>

#include <algorithm>
#include <map>
#include <vector>

namespace scoria::inline data {
namespace {

using arrow::Status;
using arrow::csv::BlockParser;

// Row by row. They last as long as the parser.
arrow::Result<std::vector<std::string_view>> cells_of(const BlockParser& parser) {
  const size_t width = parser.num_cols();
  std::vector<std::string_view> cells(parser.num_rows() * width);
  for (int column = 0; column < parser.num_cols(); ++column) {
    size_t place = column;
    ARROW_RETURN_NOT_OK(parser.VisitColumn(column, [&](const uint8_t* data, uint32_t size, bool /*quoted*/) {
      cells[place] = {reinterpret_cast<const char*>(data), size};
      place += width;
      return Status::OK();
    }));
  }
  return cells;
}

// These two give whether to go on.
arrow::Result<bool> parse_unusual(std::string_view record, const arrow::csv::ParseOptions& options,
                                  const CsvRequest& request) {
  BlockParser parser(arrow::system_memory_pool(), options, /*num_cols=*/-1, /*first_row=*/-1, /*max_num_rows=*/1);
  uint32_t size = 0;
  ARROW_RETURN_NOT_OK(parser.ParseFinal(record, &size));
  ARROW_ASSIGN_OR_RAISE(const auto cells, cells_of(parser));
  return request.on_record(cells);
}

arrow::Result<bool> parse_some(CsvRequest& request) {
  // Blank lines are filled up with cells, so a few bytes can stand for very many.
  constexpr int kMostCells = 1 << 18;
  arrow::csv::ParseOptions options;
  options.delimiter = request.delimiter;
  options.newlines_in_values = true;
  options.ignore_empty_lines = false;
  std::map<int64_t, std::string_view> unusual;
  options.invalid_row_handler = [&](const arrow::csv::InvalidRow& row) {
    unusual[row.number] = row.text;
    return arrow::csv::InvalidRowResult::Skip;
  };
  BlockParser parser(arrow::system_memory_pool(), options, request.usual_cells, /*first_row=*/0,
                     std::max(kMostCells / request.usual_cells, 1));
  const std::string_view text = request.text.substr(request.parsed_bytes);
  uint32_t size = 0;
  ARROW_RETURN_NOT_OK(request.closes_quote ? parser.ParseFinal(text, &size) : parser.Parse(text, &size));
  request.parsed_bytes += size;
  ARROW_ASSIGN_OR_RAISE(const auto cells, cells_of(parser));
  std::span<const std::string_view> rest = cells;
  for (int64_t row = 0; row < parser.total_num_rows(); ++row) {
    if (unusual.contains(row)) {
      ARROW_ASSIGN_OR_RAISE(const bool goes_on, parse_unusual(unusual[row], options, request));
      if (!goes_on) return false;
      continue;
    }
    if (!request.on_record(rest.first(request.usual_cells))) return false;
    rest = rest.subspan(request.usual_cells);
  }
  return size > 0;
}

}  // namespace

void scoria_parse_csv(CsvRequest& request) {
  while (request.parsed_bytes < request.text.size()) {
    const arrow::Result<bool> goes_on = parse_some(request);
    if (!goes_on.ok()) request.error = goes_on.status().message();
    if (!goes_on.ok() || !*goes_on) return;
  }
}

}  // namespace scoria::inline data
