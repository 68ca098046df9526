#include "data/records.h"

#include "base/error.h"
#include "base/text.h"
#include "data/json_records.h"
#include "data/table_file.h"

namespace scoria::inline data {

bool holds_records(const Path& file) {
  const std::string name = lower_case(file.filename());
  return std::ranges::any_of(
             split(name.substr(std::min(name.find('.'), name.size())), '.'),
             [](const std::string& end) { return end == "json" || end == "jsonl" || end == "ndjson"; }) ||
         is_parquet(file);
}

void for_each_record(const Path& file, const std::function<bool(const Json& record)>& visit) {
  const auto take = [&](const Json& record, const auto& place) {
    try {
      if (record.is_discarded()) refuse("it is not valid JSON");
      return visit(record);
    } catch (const Error& error) {
      throw Error(error.status(), fmt::format("{}: {}", place(), error.what()), error.cause());
    }
  };
  require_regular_file(file);
  if (!is_parquet(file)) {
    JsonRecords records(file, TextKind::data);
    for (std::optional<Json> record; (record = records.next_in_order());) {
      if (!take(*record, [&] { return records.place(); })) break;
    }
    return;
  }
  int64_t row = 0;
  const auto take_row = [&](std::string_view json) {
    ++row;
    return take(try_parse_json(json), [&] { return fmt::format("{}: row {}", file.string(), row); });
  };
  read_parquet_table({.file = file, .on_record = take_row});
}

const Json& first_of(const Json& record, std::initializer_list<const char*> keys) {
  static const Json none;
  for (const char* key : keys) {
    if (record.contains(key) && !record[key].is_null()) return record[key];
  }
  return none;
}

}  // namespace scoria::inline data
