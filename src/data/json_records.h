#pragma once

#include "data/text_reader.h"

namespace scoria::inline data {

// The lines of a JSON Lines file, or the elements of a file that is one array. It holds only one at a time.
class JsonRecords {
 public:
  JsonRecords(const Path& file, TextKind kind);

  // Nothing at the end, and a discarded value for one that is not JSON. What Python writes beyond the standard is
  // taken too: NaN and Infinity become null, and half of a surrogate pair U+FFFD.
  std::optional<SortedJson> next();
  // The same, with each object's keys as they stand.
  std::optional<Json> next_in_order();
  // The file and the line on which the last one began.
  std::string place() const;
  bool is_array() const { return is_array_; }

 private:
  template <class Value>
  std::optional<Value> next_by(Value (*parse)(std::string_view));
  std::optional<std::string_view> next_line();
  std::optional<std::string_view> next_element();
  // The next byte that is not blank, which stays unread. 0 at the end.
  char peek_past_blanks();
  bool has_more();

  Path file_;
  TextReader reader_;
  std::string block_, element_;
  size_t at_ = 0;
  int64_t line_ = 1, record_line_ = 1;
  bool is_array_ = false, is_closed_ = false;
};

}  // namespace scoria::inline data
