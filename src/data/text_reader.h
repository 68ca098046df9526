#pragma once

#include <optional>

#include "base/json.h"
#include "base/limits.h"
#include "data/byte_source.h"

namespace scoria::inline data {

enum class LineEnds : uint8_t { unified, as_saved };

// What --encoding sets. Refuses a name that is no encoding.
void choose_encoding(const std::string& name);
const std::string& chosen_encoding();

// --encoding is for the user's text and tables. Settings, recipes and tokenizers, which one command may read beside
// those, do not follow it.
enum class TextKind : uint8_t { data, settings };

// A text file, perhaps compressed, as UTF-8. A byte-order mark names its encoding. Bytes that are not of that encoding
// are refused, with their line. Unified line ends are all LF.
class TextReader {
 public:
  explicit TextReader(Path file, LineEnds line_ends = LineEnds::unified, TextKind kind = TextKind::data);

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
  std::string decode(bool is_last);
  [[noreturn]] void refuse_bytes(std::string_view text_before) const;
  void unify_line_ends(std::string& text);

  Path file_;
  std::unique_ptr<ByteSource> source_;
  LineEnds line_ends_;
  TextKind kind_;
  std::string undecoded_, lines_;
  std::string encoding_;
  std::shared_ptr<void> converter_;
  bool after_carriage_return_ = false, is_at_start_ = true;
  int64_t decoded_lines_ = 0;
  size_t line_start_ = 0;
  int64_t line_number_ = 0;
};

// Refuses a larger one.
std::string read_text(const Path& file, size_t most_bytes = kMostSettingsBytes, LineEnds line_ends = LineEnds::unified,
                      TextKind kind = TextKind::settings);
SortedJson read_json(const Path& file, size_t most_bytes = kMostSettingsBytes);

// A file is read several times, but each of its faults is told once.
void warn_about(const Path& file, const std::string& fault);
void warn_once(const std::string& message);

}  // namespace scoria::inline data
