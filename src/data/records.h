#pragma once

// Rows that may hold lists and objects: of JSON Lines, of one JSON array, or of Parquet.

#include <functional>

#include "base/files.h"
#include "base/json.h"

namespace scoria::inline data {

// By its name, or Parquet's mark.
bool holds_records(const Path& file);

// Until `visit` gives false. An error from it gains the row's place. Keys keep their order, which a template may show.
void for_each_record(const Path& file, const std::function<bool(const Json& record)>& visit);

// The value under the first of those keys that has one, or null.
const Json& first_of(const Json& record, std::initializer_list<const char*> keys);

}  // namespace scoria::inline data
