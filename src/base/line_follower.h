#pragma once

#include <optional>
#include <string>

#include "base/files.h"

namespace scoria::inline base {

// Gives each line of a growing file once. The file need not be there yet.
class LineFollower {
 public:
  // A longer line comes in parts, so that a writer that ends none cannot fill the memory.
  static constexpr size_t kLongestLine = 1 << 20;

  // Each letter of `endings` ends a line.
  explicit LineFollower(Path file, std::string endings = "\n") : file_(std::move(file)), endings_(std::move(endings)) {}

  // Without its ending. Nothing while the next is unfinished; it never waits.
  std::optional<std::string> next();
  // What follows the last line, once next() gives nothing and the writer has ended.
  std::string unfinished() const { return text_.substr(start_); }

 private:
  bool read_more();

  Path file_;
  std::string endings_, text_;
  size_t start_ = 0;    // Of the next line, in text_.
  int64_t offset_ = 0;  // Of the end of text_, in the file.
};

}  // namespace scoria::inline base
