#pragma once

#include <optional>

#include "base/json.h"
#include "base/limits.h"
#include "data/byte_source.h"

namespace scoria {

enum class LineEnds : uint8_t { unified, as_saved };

// A text file as UTF-8, however it was saved: compressed, with a byte-order mark, in UTF-16 or UTF-32, or in
// Windows-1252, which draws a warning. Unified line ends are all LF.
class TextReader {
 public:
  explicit TextReader(Path file, LineEnds line_ends = LineEnds::unified);

  // Whole characters. Empty at the end.
  std::string next_block();
  uint64_t bytes_read() const { return source_->bytes_read(); }

  struct Line {
    std::string_view text;  // Valid until the next call.
    bool is_cut;            // The rest follows.
  };
  std::optional<Line> next_line(size_t most_bytes);
  // Refuses a longer one.
  std::optional<std::string_view> next_whole_line(size_t most_bytes);
  // Of the last that next_whole_line gave, from 1.
  int64_t line_number() const { return line_number_; }

 private:
  enum class Encoding : uint8_t { undecided, utf8, windows_1252, wide };

  void detect_wide_encoding();
  std::string decode_narrow(bool is_last);
  std::string decode_wide(bool is_last);
  void unify_line_ends(std::string& text);

  Path file_;
  std::unique_ptr<ByteSource> source_;
  LineEnds line_ends_;
  Encoding encoding_ = Encoding::undecided;
  size_t unit_bytes_ = 1;
  bool is_big_endian_ = false, after_carriage_return_ = false, is_at_start_ = true;
  std::string undecoded_, lines_;
  size_t line_start_ = 0;
  int64_t line_number_ = 0;
};

// Refuses a larger one.
std::string read_text(const Path& file, size_t most_bytes = kMostSettingsBytes, LineEnds line_ends = LineEnds::unified);
// However it was saved.
SortedJson read_json(const Path& file, size_t most_bytes = kMostSettingsBytes);

// A file is read several times, but each of its faults is told once.
void warn_about(const Path& file, const std::string& fault);
void warn_once(const std::string& message);

}  // namespace scoria
