#pragma once

#include <string>
#include <string_view>

namespace scoria::inline data {

// The length of the UTF-8 character that `text` begins with. If there is none, minus the length of the longest start
// of one, or -1.
int character_length(std::string_view text);
bool is_utf8(std::string_view text);
// Each invalid sequence becomes U+FFFD.
std::string repair_utf8(std::string_view text);

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
// For each line, since files that were joined have marks in their middle too.
constexpr std::string_view without_byte_order_mark(std::string_view line) {
  return line.substr(line.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

// These two need valid UTF-8.
std::u32string code_points(std::string_view text);
std::string_view first_code_points(std::string_view text, size_t count, size_t& kept);
void append_utf8(std::string& text, char32_t code_point);

}  // namespace scoria::inline data
