#include "data/toml_file.h"

#include <algorithm>

#include "base/error.h"
#include "data/text_reader.h"

namespace scoria::inline data {

toml::table read_toml(const Path& file) {
  constexpr int kMostKeyParts = 4000;
  const std::string source = read_text(file);
  // toml++ limits the nesting of values, but recurses through a key's parts without end.
  int line = 1, dots = 0;
  for (const char letter : source) {
    line += letter == '\n' ? 1 : 0;
    dots = letter == '\n' || letter == '=' || letter == ',' ? 0 : dots + (letter == '.' ? 1 : 0);
    if (dots > kMostKeyParts)
      refuse("{}:{}: more than {} dots in one key or value", file.string(), line, kMostKeyParts);
  }
  try {
    return toml::parse(source);
  } catch (const toml::parse_error& error) {
    std::string cause(error.description());
    std::ranges::replace_if(cause, [](unsigned char letter) { return letter < ' '; }, ' ');
    refuse("{}:{}: {}", file.string(), error.source().begin.line, cause);
  }
}

}  // namespace scoria::inline data
