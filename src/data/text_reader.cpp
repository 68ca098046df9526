#include "data/text_reader.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "data/unicode.h"

namespace scoria {
namespace {

using namespace std::string_view_literals;

// With no early exit, the loop is vectorized.
bool is_ascii(std::string_view text) {
  unsigned char all = 0;
  for (const char byte : text) all |= byte;
  return all < 0x80;
}

char32_t from_windows_1252(unsigned char byte) {
  constexpr std::u32string_view kHigh = U"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(kHigh.size() == 32);
  return byte >= 0x80 && byte < 0xa0 ? kHigh[byte - 0x80] : byte;
}

}  // namespace

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> told;
  const std::scoped_lock lock(mutex);
  if (told.insert(message).second) warn("{}", message);
}

void warn_about(const Path& file, const std::string& fault) { warn_once(file.string() + ": " + fault); }

TextReader::TextReader(Path file, LineEnds line_ends)
    : file_(std::move(file)), source_(open_bytes(file_)), line_ends_(line_ends), undecoded_(source_->next()) {
  detect_wide_encoding();
}

void TextReader::detect_wide_encoding() {
  const std::string_view start = std::string_view(undecoded_).substr(0, 4096);
  // Without a mark, UTF-16 shows by its ASCII characters, which have a zero in every other byte.
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < start.size(); ++i) zeros.at(i % 2) += start[i] == '\0' ? 1 : 0;
  const auto is_mostly_zero = [&](size_t side) {
    return zeros.at(side) * 16 > start.size() && zeros.at(1 - side) * 8 < zeros.at(side);
  };
  if (start.starts_with("\xff\xfe\0\0"sv) || start.starts_with("\0\0\xfe\xff"sv)) {
    unit_bytes_ = 4;
    is_big_endian_ = start[0] == '\0';
  } else if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    unit_bytes_ = 2;
    is_big_endian_ = start[0] == '\xfe';
  } else if (is_mostly_zero(0) || is_mostly_zero(1)) {
    unit_bytes_ = 2;
    is_big_endian_ = is_mostly_zero(0);
  }
  if (unit_bytes_ > 1) encoding_ = Encoding::wide;
}

std::string TextReader::decode_wide(bool is_last) {
  const auto unit = [&](size_t at) {
    char32_t value = 0;
    for (size_t i = 0; i < unit_bytes_; ++i)
      value = value << 8 | static_cast<unsigned char>(undecoded_[at + (is_big_endian_ ? i : unit_bytes_ - 1 - i)]);
    return value;
  };
  std::string text;
  size_t at = 0;
  for (; at + (is_last ? unit_bytes_ : 4) <= undecoded_.size(); at += unit_bytes_) {
    char32_t value = unit(at);
    if (unit_bytes_ == 2 && value >> 10 == 0x36 && at + 4 <= undecoded_.size() && unit(at + 2) >> 10 == 0x37) {
      value = 0x10000 + ((value & 0x3ff) << 10) + (unit(at += 2) & 0x3ff);
    }
    if (value >> 11 == 0x1b || value > 0x10ffff)
      refuse("{}: not text: it begins as UTF-{} but is not valid", file_.string(), 8 * unit_bytes_);
    append_utf8(text, value);
  }
  if (is_last && at < undecoded_.size())
    refuse("{}: this UTF-{} file ends in the middle of a character", file_.string(), 8 * unit_bytes_);
  undecoded_.erase(0, at);
  return text;
}

std::string TextReader::decode_narrow(bool is_last) {
  if (is_ascii(undecoded_)) return std::exchange(undecoded_, {});
  // A character that the block's end may have cut waits for the next block.
  size_t size = undecoded_.size();
  for (size_t back = 1; !is_last && back <= std::min<size_t>(3, undecoded_.size()); ++back) {
    if (static_cast<unsigned char>(undecoded_[undecoded_.size() - back]) >= 0xc0) size = undecoded_.size() - back;
  }
  std::string bytes = undecoded_.substr(0, size);
  undecoded_.erase(0, size);
  if (encoding_ != Encoding::windows_1252 && is_utf8(bytes)) {
    if (!is_ascii(bytes)) encoding_ = Encoding::utf8;
    return bytes;
  }
  if (encoding_ == Encoding::undecided) {
    int64_t votes_for_utf8 = 0;
    for (size_t at = 0; at < size;) {
      const int length = character_length(std::string_view(bytes).substr(at));
      votes_for_utf8 += length > 1 ? 1 : length < 0 ? -1 : 0;
      at += std::max(length, 1);
    }
    encoding_ = votes_for_utf8 > 0 ? Encoding::utf8 : Encoding::windows_1252;
  }
  std::string text;
  for (size_t at = 0; at < size;) {
    const int length = encoding_ == Encoding::utf8 ? character_length(std::string_view(bytes).substr(at)) : -1;
    length > 0 ? static_cast<void>(text.append(bytes, at, length)) : append_utf8(text, from_windows_1252(bytes[at]));
    at += std::max(length, 1);
  }
  if (text.find('\0') == std::string::npos) {
    warn_about(file_, encoding_ == Encoding::utf8 ? "some bytes are not UTF-8, and are read as Windows-1252"
                                                  : "not UTF-8, so it is read as Windows-1252");
  }
  return text;
}

void TextReader::unify_line_ends(std::string& text) {
  if (!after_carriage_return_ && text.find('\r') == std::string::npos) return;
  size_t kept = 0;
  for (const char byte : text) {
    if (byte != '\n' || !after_carriage_return_) text[kept++] = byte == '\r' ? '\n' : byte;
    after_carriage_return_ = byte == '\r';
  }
  text.resize(kept);
}

std::string TextReader::next_block() {
  while (true) {
    std::string more = source_->next();
    const bool is_last = more.empty();
    undecoded_ = undecoded_.empty() ? std::move(more) : undecoded_ + more;
    std::string text = encoding_ == Encoding::wide ? decode_wide(is_last) : decode_narrow(is_last);
    if (text.find('\0') != std::string::npos) refuse("{}: not text: it holds NUL bytes", file_.string());
    if (std::exchange(is_at_start_, false) && text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
    if (line_ends_ == LineEnds::unified) unify_line_ends(text);
    if (!text.empty() || is_last) return text;
  }
}

std::optional<TextReader::Line> TextReader::next_line(size_t most_bytes) {
  size_t end = lines_.find('\n', line_start_);
  while (end == std::string::npos && lines_.size() - line_start_ <= most_bytes) {
    const std::string block = next_block();
    lines_.erase(0, std::exchange(line_start_, 0));
    if (block.empty() && lines_.empty()) return std::nullopt;
    const size_t searched = lines_.size();
    lines_ += block.empty() ? "\n" : block;
    end = lines_.find('\n', searched);
  }
  const bool is_cut = end == std::string::npos;
  if (is_cut) end = lines_.size();
  const size_t start = std::exchange(line_start_, is_cut ? end : end + 1);
  return Line{std::string_view(lines_).substr(start, end - start), is_cut};
}

std::optional<std::string_view> TextReader::next_whole_line(size_t most_bytes) {
  const std::optional<Line> line = next_line(most_bytes);
  if (!line) return std::nullopt;
  ++line_number_;
  if (line->text.size() > most_bytes)
    refuse("{}:{}: the line is longer than {} MB", file_.string(), line_number_, most_bytes >> 20);
  return line->text;
}

std::string read_text(const Path& file, size_t most_bytes, LineEnds line_ends) {
  TextReader reader(file, line_ends);
  std::string text;
  for (std::string block = reader.next_block(); !block.empty(); block = reader.next_block()) {
    if (text.size() + block.size() > most_bytes)
      refuse("{}: it is larger than {} MB, the limit for a file of its kind", file.string(), most_bytes >> 20);
    text += block;
  }
  return text;
}

SortedJson read_json(const Path& file, size_t most_bytes) {
  const std::string text = read_text(file, most_bytes);
  try {
    return parse_sorted_json(text);
  } catch (const Json::exception& error) {
    refuse("{}: it is not JSON: {}", file.string(), repair_utf8(cause_of(error)));
  }
}

}  // namespace scoria
