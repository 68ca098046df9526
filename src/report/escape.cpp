#include "report/escape.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "data/unicode.h"

namespace scoria::inline reporting {
namespace {

bool is_plain(char letter, std::string_view also) {
  return (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         also.find(letter) != std::string_view::npos;
}

}  // namespace

std::string printable(std::string_view text) {
  const std::u32string points = code_points(repair_utf8(text));
  std::string result;
  for (size_t i = 0; i < points.size(); ++i) {
    const char32_t point = points[i], next = i + 1 < points.size() ? points[i + 1] : 0;
    if (point == 0x1b && next == '[') {
      // Parameters, and then one final character.
      for (i += 2; i < points.size() && points[i] >= 0x20 && points[i] < 0x40;) ++i;
    } else if (point == '\r') {
      if (next != '\n') result += '\n';
    } else if (point == 0x2028 || point == 0x2029) {
      result += '\n';
    } else {
      const bool is_control = (point < 0x20 && point != '\t' && point != '\n') || (point >= 0x7f && point < 0xa0);
      append_utf8(result, is_control || point == 0xfffe || point == 0xffff ? 0xfffd : point);
    }
  }
  return result;
}

std::string one_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace_if(line, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  return line;
}

std::string xml_text(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    // A parser would turn an attribute's tabs and newlines into spaces.
    const bool is_special = std::string_view("<>&\"'\t\n").find(letter) != std::string_view::npos;
    result += is_special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return result;
}

std::string markdown_text(std::string_view text) {
  std::string result;
  for (const char letter : one_line(text)) {
    const bool is_html = letter == '<' || letter == '>' || letter == '&';
    if (std::string_view("\\`*_[]|~#$@:!").find(letter) != std::string_view::npos) result += '\\';
    result += is_html ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return result;
}

std::string markdown_block(std::string_view text) {
  const std::string body = printable(text);
  size_t longest = 2, run = 0;
  for (const char letter : body) longest = std::max(longest, run = letter == '`' ? run + 1 : 0);
  return fmt::format("{0}text\n{1}{2}{0}\n", std::string(longest + 1, '`'), body, body.ends_with('\n') ? "" : "\n");
}

std::string cell_text(std::string_view text) {
  const std::string cell(trimmed(one_line(text)));
  return cell.find_first_of("=+-@\"") == 0 ? "'" + cell : cell;
}

std::string shell_word(std::string_view text) {
  if (!text.empty() && std::ranges::all_of(text, [](char letter) { return is_plain(letter, "_-+./:,=@%"); }))
    return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

std::string file_name_for(std::string_view text) {
  std::string name(text.substr(0, 80));
  std::ranges::replace_if(name, [](char letter) { return !is_plain(letter, "_-."); }, '_');
  if (name.empty() || name[0] == '.' || name[0] == '-') name.replace(0, 1, "_");
  return name == text ? name : fmt::format("{}+{:016x}", name, hash64(text));
}

}  // namespace scoria::inline reporting
