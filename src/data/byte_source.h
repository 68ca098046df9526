#pragma once

#include <memory>
#include <string>

#include "base/files.h"

namespace scoria::inline data {

// A file's bytes, a block at a time. gzip and zstd are recognised by their contents and decompressed.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // Empty at the end. Refuses a file that is damaged or cut short.
  virtual std::string next() = 0;
  // Of the file as it is stored.
  virtual uint64_t bytes_read() const = 0;
};

bool begins_as_zstd(std::string_view bytes);
std::unique_ptr<ByteSource> open_bytes(const Path& file);

}  // namespace scoria::inline data
