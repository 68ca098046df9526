#include "data/json_records.h"

#include "base/error.h"
#include "base/text.h"

namespace scoria::inline data {
namespace {

constexpr std::string_view kJsonBlanks = " \t\f\v\n\x1a";  // The last is DOS's end-of-file mark.
constexpr size_t kEscapeLength = 6;

// Whether `text` begins with the escape of one of the 1,024 surrogates from `first` on.
bool begins_with_surrogate(std::string_view text, int first) {
  const int unit = text.starts_with("\\u") ? whole_number<int>(text.substr(2, 4), 16).value_or(0) : 0;
  return unit >= first && unit < first + 0x400;
}

std::string as_standard_json(std::string_view text) {
  constexpr int kHigh = 0xd800, kLow = 0xdc00;
  std::string result;
  const auto replace = [&](size_t length, std::string_view by) {
    result += by;
    text.remove_prefix(std::min(length, text.size()));
  };
  const auto keep = [&](size_t length) { replace(length, text.substr(0, length)); };
  for (bool in_string = false; !text.empty();) {
    if (!in_string && (text.starts_with("NaN") || text.starts_with("Infinity") || text.starts_with("-Infinity"))) {
      replace(text.find_first_of("Ny", 1) + 1, "null");
    } else if (begins_with_surrogate(text, kHigh) && begins_with_surrogate(text.substr(kEscapeLength), kLow)) {
      keep(2 * kEscapeLength);
    } else if (begins_with_surrogate(text, kHigh) || begins_with_surrogate(text, kLow)) {
      replace(kEscapeLength, "\\ufffd");
    } else {
      in_string ^= text[0] == '"';
      keep(text[0] == '\\' ? 2 : 1);
    }
  }
  return result;
}

}  // namespace

JsonRecords::JsonRecords(const Path& file, TextKind kind) : file_(file), reader_(file, LineEnds::unified, kind) {
  if (peek_past_blanks() != '[') {
    reader_ = TextReader(file, LineEnds::unified, kind);
    return;
  }
  is_array_ = true;
  ++at_;
  is_closed_ = peek_past_blanks() == ']';
  at_ += is_closed_ ? 1 : 0;
}

template <class Value>
std::optional<Value> JsonRecords::next_by(Value (*parse)(std::string_view)) {
  const std::optional<std::string_view> text = is_array_ ? next_element() : next_line();
  if (!text) return std::nullopt;
  Value record = parse(*text);
  if (record.is_discarded()) record = parse(as_standard_json(*text));
  return std::make_optional(std::move(record));
}

std::optional<SortedJson> JsonRecords::next() { return next_by(try_parse_sorted_json); }
std::optional<Json> JsonRecords::next_in_order() { return next_by(try_parse_json); }

std::string JsonRecords::place() const { return fmt::format("{}:{}", file_.string(), record_line_); }

std::optional<std::string_view> JsonRecords::next_line() {
  while (true) {
    const std::optional<std::string_view> line = reader_.next_whole_line(kLongestDocument);
    record_line_ = reader_.line_number();
    if (!line || line->find_first_not_of(kJsonBlanks) != std::string_view::npos) return line;
  }
}

std::optional<std::string_view> JsonRecords::next_element() {
  const char first = peek_past_blanks();
  record_line_ = line_;
  if (is_closed_ && first != 0)
    refuse("{}: more follows the JSON array; a file holds one array, or JSON Lines", place());
  if (is_closed_) return std::nullopt;
  element_.clear();
  bool in_string = false, is_escaped = false;
  for (int64_t depth = 0; has_more();) {
    const char byte = block_[at_++];
    line_ += byte == '\n' ? 1 : 0;
    if (in_string) {
      in_string = is_escaped || byte != '"';
      is_escaped = !is_escaped && byte == '\\';
    } else if (depth == 0 && (byte == ',' || byte == ']')) {
      is_closed_ = byte == ']';
      return element_;
    } else {
      in_string = byte == '"';
      depth += (byte == '[' || byte == '{' ? 1 : 0) - (byte == ']' || byte == '}' ? 1 : 0);
    }
    element_ += byte;
    if (element_.size() > kLongestDocument)
      refuse("{}: the element is longer than {} MB", place(), kLongestDocument >> 20);
  }
  refuse("{}: the JSON array ends too early", place());
}

char JsonRecords::peek_past_blanks() {
  for (; has_more(); ++at_) {
    if (kJsonBlanks.find(block_[at_]) == std::string_view::npos) return block_[at_];
    line_ += block_[at_] == '\n' ? 1 : 0;
  }
  return 0;
}

bool JsonRecords::has_more() {
  if (at_ < block_.size()) return true;
  block_ = reader_.next_block();
  at_ = 0;
  return !block_.empty();
}

}  // namespace scoria::inline data
