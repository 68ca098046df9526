#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::inline base {

// 1234567 as "1,234,567".
std::string with_commas(int64_t value);
// 1572864 as "1.5 MB", in units of 1024.
std::string format_bytes(uint64_t bytes);
// "1 GPU" or "2 GPUs".
std::string count_of(uint64_t count, std::string_view noun);
// "0.25 s", "12 min 5 s" or "4 h 30 min".
std::string format_duration(double seconds);
// "90", "1.5s", "30m", "4h" or "inf", in seconds. Nothing unless it is positive.
std::optional<double> parse_duration(const std::string& text);
// Seconds since 1970 as "2026-01-31T12:00:00Z".
std::string utc_text(double seconds);

std::string_view trimmed(std::string_view text);
// Of a program's messages, cut to a length fit for one of ours.
std::string last_line(std::string_view text);
// Of ASCII letters.
std::string lower_case(std::string text);
std::string replace_all(std::string text, std::string_view from, std::string_view to);
// An empty text has no parts.
// Between blanks. One in single quotes may hold blanks.
std::vector<std::string> quoted_words(const std::string& line);
std::vector<std::string> split(std::string_view text, char separator);

// Nothing unless all of the text is one.
template <class Integer>
std::optional<Integer> whole_number(std::string_view text, int base = 10) {
  Integer number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// The choice within a few typing errors of `word`, or an empty string.
std::string closest_match(std::string_view word, const std::vector<std::string>& choices);

}  // namespace scoria::inline base
