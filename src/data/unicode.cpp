#include "data/unicode.h"

#include <utf8proc.h>

#include <array>

namespace scoria::inline data {

// Table 3-7 of the Unicode standard.
int character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return -1;
  const int length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80, high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (int i = 1; i < length; ++i, low = 0x80, high = 0xbf) {
    const int next = i < std::ssize(text) ? static_cast<unsigned char>(text[i]) : 0;
    if (next < low || next > high) return -i;
  }
  return length;
}

bool is_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const int length = static_cast<unsigned char>(text[at]) < 0x80 ? 1 : character_length(text.substr(at));
    if (length < 0) return false;
    at += length;
  }
  return true;
}

std::string repair_utf8(std::string_view text) {
  std::string repaired;
  while (!text.empty()) {
    const int length = character_length(text);
    repaired += length > 0 ? text.substr(0, length) : "\xef\xbf\xbd";
    text.remove_prefix(std::abs(length));
  }
  return repaired;
}

std::u32string code_points(std::string_view text) {
  std::u32string result;
  while (!text.empty()) {
    utf8proc_int32_t code_point = 0;
    text.remove_prefix(std::max<utf8proc_ssize_t>(
        1, utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code_point)));
    result += static_cast<char32_t>(code_point);
  }
  return result;
}

std::string_view first_code_points(std::string_view text, size_t count, size_t& kept) {
  kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if ((text[at] & 0xc0) == 0x80) continue;
    if (kept == count) return text.substr(0, at);
    ++kept;
  }
  return text;
}

void append_utf8(std::string& text, char32_t code_point) {
  std::array<uint8_t, 4> bytes{};
  text.append(bytes.begin(),
              bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data()));
}

}  // namespace scoria::inline data
