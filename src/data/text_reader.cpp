#include "data/text_reader.h"

#include <iconv.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <mutex>
#include <set>

#include "base/console.h"
#include "base/error.h"
#include "data/unicode.h"

namespace scoria::inline data {
namespace {

using namespace std::string_view_literals;

// With no early exit, the loop is vectorized.
bool is_ascii(std::string_view text) {
  unsigned char all = 0;
  for (const char byte : text) all |= byte;
  return all < 0x80;
}

constexpr const char* kUtf8 = "UTF-8";

// In order, since UTF-32's little-endian mark begins with UTF-16's.
constexpr std::pair<std::string_view, const char*> kMarks[] = {{kByteOrderMark, kUtf8},
                                                               {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                               {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                               {"\xff\xfe", "UTF-16LE"},
                                                               {"\xfe\xff", "UTF-16BE"}};

std::string& encoding_setting() {
  static std::string name = kUtf8;
  return name;
}

std::shared_ptr<void> open_converter(const std::string& encoding) {
  iconv_t converter = ::iconv_open(kUtf8, encoding.c_str());
  if (std::bit_cast<intptr_t>(converter) == -1)
    refuse("--encoding {}: there is no such encoding; some are windows-1252, latin1, gbk, shift_jis and utf-16le",
           encoding);
  return {converter, ::iconv_close};
}

}  // namespace

void warn_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> told;
  const std::scoped_lock lock(mutex);
  if (told.insert(message).second) warn("{}", message);
}

void warn_about(const Path& file, const std::string& fault) { warn_once(file.string() + ": " + fault); }

void choose_encoding(const std::string& name) {
  open_converter(name.empty() ? "''" : name);
  encoding_setting() = name;
}

const std::string& chosen_encoding() { return encoding_setting(); }

TextReader::TextReader(Path file, LineEnds line_ends, TextKind kind)
    : file_(std::move(file)),
      source_(open_bytes(file_)),
      line_ends_(line_ends),
      kind_(kind),
      undecoded_(source_->next()) {
  const auto* mark =
      std::ranges::find_if(kMarks, [&](const auto& entry) { return undecoded_.starts_with(entry.first); });
  encoding_ = mark != std::end(kMarks) ? mark->second : kind == TextKind::data ? chosen_encoding() : kUtf8;
  converter_ = open_converter(encoding_);
}

// A character that the block's end has cut waits for the next block.
std::string TextReader::decode(bool is_last) {
  if (encoding_ == kUtf8 && is_ascii(undecoded_)) return std::exchange(undecoded_, {});
  // No encoding's byte takes more room than this.
  std::string text(4 * undecoded_.size() + 4, '\0');
  char *input = undecoded_.data(), *output = text.data();
  size_t input_left = undecoded_.size(), room = text.size();
  const bool is_invalid =
      ::iconv(converter_.get(), &input, &input_left, &output, &room) == SIZE_MAX && (errno != EINVAL || is_last);
  // Some converters hold a letter back, in case an accent follows.
  if (is_last) ::iconv(converter_.get(), nullptr, nullptr, &output, &room);
  text.resize(text.size() - room);
  if (is_invalid) refuse_bytes(std::string_view(text).substr(0, text.find('\0')));
  undecoded_.erase(0, undecoded_.size() - input_left);
  return text;
}

void TextReader::refuse_bytes(std::string_view text_before) const {
  refuse("{}:{}: this is not text in {}; {}", file_.string(),
         decoded_lines_ + std::ranges::count(text_before, '\n') + 1, encoding_,
         kind_ == TextKind::data ? "name its encoding, as in --encoding windows-1252 or --encoding utf-16le"
                                 : "save the file as UTF-8");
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
    std::string text = decode(is_last);
    if (const size_t nul = text.find('\0'); nul != std::string::npos)
      refuse_bytes(std::string_view(text).substr(0, nul));
    if (std::exchange(is_at_start_, false) && text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
    if (line_ends_ == LineEnds::unified) unify_line_ends(text);
    decoded_lines_ += std::ranges::count(text, '\n');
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

std::string read_text(const Path& file, size_t most_bytes, LineEnds line_ends, TextKind kind) {
  TextReader reader(file, line_ends, kind);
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

}  // namespace scoria::inline data
