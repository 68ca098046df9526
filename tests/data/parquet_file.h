#pragma once

#include "base/files.h"
#include "data/documents.h"

namespace scoria {

// Writes the column `column`, one row group for each list. An empty text is written as null.
void write_parquet(const Path& file, const std::string& column,
                   const std::vector<std::vector<std::string>>& row_groups);

}  // namespace scoria
