#include "data/base64.h"

#include <cstdint>

namespace scoria::inline data {
namespace {

constexpr std::string_view kBase64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace

std::string from_base64(std::string_view text) {
  std::string bytes;
  uint32_t pending = 0, bits = 0;
  for (const char letter : text.substr(0, text.find('='))) {
    const size_t value = kBase64.find(letter);
    if (value == std::string_view::npos) return "";
    pending = pending << 6 | value;
    bits += 6;
    if (bits >= 8) bytes += static_cast<char>(pending >> (bits -= 8));
  }
  return bytes;
}

std::string to_base64(std::string_view bytes) {
  std::string text;
  uint32_t pending = 0, bits = 0;
  for (const char byte : bytes) {
    pending = pending << 8 | static_cast<unsigned char>(byte);
    for (bits += 8; bits >= 6; bits -= 6) text += kBase64[pending >> (bits - 6) & 63];
  }
  if (bits > 0) text += kBase64[pending << (6 - bits) & 63];
  return text.append((4 - text.size() % 4) % 4, '=');
}

}  // namespace scoria::inline data
