#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace scoria::inline reporting {

using Scalars = std::vector<std::pair<std::string, double>>;

// A new file of TensorBoard's events in a folder. Each is on disk when `add` returns.
class TensorBoardFile {
 public:
  explicit TensorBoardFile(const Path& folder);
  void add(int64_t step, const Scalars& scalars) const;

 private:
  void append(const std::string& fields) const;

  Path path_;
};

// Castagnoli's, which the records carry.
uint32_t crc32c(std::string_view bytes);

}  // namespace scoria::inline reporting
