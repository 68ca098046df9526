#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/text_reader.h"

namespace scoria::inline data {

// Up to 128 documents of valid UTF-8, none empty, all from one file or one Parquet row group.
using Chunk = std::vector<std::string>;

struct ReadOptions {
  std::string text_column = "text";
  int64_t document_bytes = 2000;
  TextKind kind = TextKind::data;  // Of JSON.
};

// A file as given, or from a folder those of a known kind, in name order.
std::vector<Path> list_input_files(const Path& path, const ReadOptions& options);
// By its name.
bool is_plain_text(const Path& file);

// Stops when `take` returns false, and then returns false too.
bool read_documents(const Path& file, const ReadOptions& options, const std::function<bool(Chunk)>& take);

}  // namespace scoria::inline data
