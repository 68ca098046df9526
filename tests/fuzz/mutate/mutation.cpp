#include "fuzz/mutate/mutation.h"

#include <fmt/ranges.h>

#include <array>
#include <cstring>
#include <random>

#include "base/json.h"
#include "base/text.h"

namespace scoria::fuzz {
namespace {

constexpr std::array kOddNumbers{"0",
                                 "1",
                                 "-1",
                                 "2",
                                 "255",
                                 "65536",
                                 "2147483647",
                                 "2147483648",
                                 "-2147483649",
                                 "4294967296",
                                 "9223372036854775807",
                                 "18446744073709551615",
                                 "0.5",
                                 "1e-320",
                                 "1e38",
                                 "1e308"};
constexpr std::array kOddValues{"null", "true",   "\"\"",        "[]",       "{}",
                                "[[]]", "[null]", "\"\\u0000\"", "\"../x\"", "\"1\""};
constexpr std::array kOddWords{"", "nan", "inf", "\"", "\xff", "\xef\xbb\xbf", "\r", "\t", "{", "]", "*", "\\"};

class Mutator {
 public:
  explicit Mutator(uint64_t seed) : random_(seed) {}

  std::string of_any(const std::string& input) {
    if (input.empty()) return one_of(kOddWords);
    // As safetensors has it: a length, JSON, and the data.
    uint64_t length = 0;
    std::memcpy(&length, input.data(), std::min(input.size(), sizeof length));
    if (input.size() > sizeof length && length <= input.size() - sizeof length && input[sizeof length] == '{') {
      const std::string header = of_text(input.substr(sizeof length, length)),
                        data = input.substr(sizeof length + length);
      length = header.size();
      return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
    }
    return input.find('\0') != std::string::npos || below(16) == 0 ? of_bytes(input) : of_text(input);
  }

 private:
  // The standard leaves its distributions' results open.
  size_t below(size_t count) { return random_() % count; }
  template <class List>
  typename List::value_type one_of(const List& list) {
    return list[below(list.size())];
  }

  template <class Item>
  void shuffle_one(std::vector<Item>& items) {
    const auto place = items.begin() + static_cast<int64_t>(below(items.size()));
    const Item other = one_of(items);
    if (const size_t kind = below(3); kind == 0) {
      items.erase(place);
    } else {
      items.insert(place, kind == 1 ? 1 : 1 + below(40), other);
    }
  }

  std::string of_bytes(std::string bytes) {
    constexpr std::array<int64_t, 8> kEdges{0, 1, -1, 127, 128, INT32_MAX, INT32_MIN, INT64_MAX};
    if (below(8) == 0) return bytes.substr(0, below(bytes.size()));
    // Headers and tables of contents lie at the ends.
    const size_t width = size_t{1} << below(4), near = below(std::min<size_t>(bytes.size(), 128));
    const size_t at = std::array{near, bytes.size() - 1 - near, below(bytes.size())}[below(3)] / width * width;
    const int64_t value = one_of(kEdges);
    std::memcpy(&bytes[at], &value, std::min(width, bytes.size() - at));
    return bytes;
  }

  std::string of_text(const std::string& text) {
    if (Json whole = try_parse_json(text); whole.is_structured() && below(8) > 0) return of_json(std::move(whole));
    std::vector<std::string> lines = split(text, '\n');
    if (lines.empty()) return one_of(kOddWords);
    std::string& line = lines[below(lines.size())];
    if (Json own = try_parse_json(line); own.is_structured() && below(4) > 0) {
      line = of_json(std::move(own));
    } else if (line.empty() || below(4) == 0) {
      shuffle_one(lines);
    } else {
      line = of_line(line, text);
    }
    return fmt::format("{}", fmt::join(lines, "\n"));
  }

  // Runs of letters and digits, and single other characters.
  static std::vector<std::string> words_of(const std::string& text) {
    const auto is_part = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    std::vector<std::string> words;
    for (const char letter : text) {
      if (words.empty() || !is_part(letter) || !is_part(words.back()[0])) words.emplace_back();
      words.back() += letter;
    }
    return words;
  }

  std::string of_line(const std::string& line, const std::string& text) {
    std::vector<std::string> words = words_of(line);
    std::vector<std::string*> numbers;
    for (std::string& word : words) {
      if (word.find_first_not_of("0123456789") == std::string::npos) numbers.push_back(&word);
    }
    if (const size_t kind = below(6); kind < 3 && !numbers.empty()) {
      *one_of(numbers) = one_of(kOddNumbers);
    } else if (kind == 3) {
      shuffle_one(words);
    } else {
      const std::string word = kind == 4 ? one_of(kOddWords) : one_of(words_of(text));
      words[below(words.size())] = word;
    }
    return fmt::format("{}", fmt::join(words, ""));
  }

  // Each level is as likely as the next, so that a long list does not draw all the changes.
  Json& part_of(Json& whole) {
    Json* part = &whole;
    while (part->is_structured() && !part->empty() && (part == &whole || below(4) > 0))
      part = &*std::next(part->begin(), static_cast<int64_t>(below(part->size())));
    return *part;
  }

  std::string of_json(Json whole) {
    const Json other = part_of(whole);
    Json& part = part_of(whole);
    const size_t kind = below(4);
    if (kind < 2 && part.is_structured() && !part.empty()) {
      part.erase(std::next(part.begin(), static_cast<int64_t>(below(part.size()))));
    } else if (kind < 2 && part.is_string()) {
      part = of_text(part.get<std::string>() + " ");
    } else {
      part = kind == 3 ? other : parse_json(kind == 2 ? one_of(kOddValues) : one_of(kOddNumbers));
    }
    return to_text(whole);
  }

  std::mt19937_64 random_;
};

}  // namespace

std::string mutated(const std::string& input, uint64_t seed) { return Mutator(seed).of_any(input); }

}  // namespace scoria::fuzz
