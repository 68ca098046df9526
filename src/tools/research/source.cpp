#include "tools/research/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <span>

namespace scoria::research {
namespace {

namespace fs = std::filesystem;
using Tokens = std::vector<std::string_view>;

bool is_in_word(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

size_t length_through(std::string_view text, std::string_view ending, size_t start) {
  const size_t at = text.find(ending, start);
  return at == std::string_view::npos ? text.size() : at + ending.size();
}

// Of the token or comment that begins the text.
size_t first_length(std::string_view text) {
  if (text.starts_with("//")) return length_through(text, "\n", 2);
  if (text.starts_with("/*")) return length_through(text, "*/", 2);
  size_t end = 1;
  if (text[0] == '"' || text[0] == '\'') {
    while (end < text.size() && text[end] != text[0] && text[end] != '\n') end += text[end] == '\\' ? 2 : 1;
    return std::min(end + 1, text.size());
  }
  const bool is_number = is_digit(text[0]) || (text[0] == '.' && text.size() > 1 && is_digit(text[1]));
  const auto is_in_number = [&](size_t at) {
    return text[at] == '.' || text[at] == '\'' ||
           ((text[at] == '-' || text[at] == '+') && (text[at - 1] == 'e' || text[at - 1] == 'E'));
  };
  if (!is_number && !is_in_word(text[0])) return 1;
  while (end < text.size() && (is_in_word(text[end]) || (is_number && is_in_number(end)))) ++end;
  return end;
}

Tokens tokens_of(std::string_view text) {
  Tokens tokens;
  for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    length = first_length(text);
    if (std::isspace(static_cast<unsigned char>(text[0])) == 0 && !text.starts_with("//") && !text.starts_with("/*"))
      tokens.push_back(text.substr(0, length));
  }
  return tokens;
}

// The comma or bracket that ends the argument which begins at `first`.
size_t argument_end(const Tokens& tokens, size_t first) {
  size_t end = first;
  for (int depth = 0; end < tokens.size(); ++end) {
    depth += tokens[end] == "(" || tokens[end] == "{" ? 1 : tokens[end] == ")" || tokens[end] == "}" ? -1 : 0;
    if (depth < 0 || (depth == 0 && tokens[end] == ",")) break;
  }
  return end;
}

// Tokens [first, end) are the default of the Hyper whose quoted name is the token at first - 2.
struct Default {
  size_t first, end;
};

std::vector<Default> defaults_in(const Tokens& tokens) {
  std::vector<Default> defaults;
  bool is_declaring = false;
  for (size_t i = 0; i + 2 < tokens.size(); ++i) {
    is_declaring = tokens[i] == "Hyper" || (is_declaring && tokens[i] != ";");
    if (!is_declaring || tokens[i][0] != '"' || tokens[i + 1] != "," || (tokens[i - 1] != "{" && tokens[i - 1] != "("))
      continue;
    if (const size_t end = argument_end(tokens, i + 2); end > i + 2) defaults.push_back({i + 2, end});
  }
  return defaults;
}

Default arm_in_use(const Tokens& tokens, Default whole, bool is_small_run) {
  if (whole.end - whole.first < 6 || tokens[whole.first] != "sized" || tokens[whole.first + 1] != "(") return whole;
  const size_t comma = argument_end(tokens, whole.first + 2);
  if (argument_end(tokens, comma + 1) != whole.end - 1) return whole;
  return is_small_run ? Default{whole.first + 2, comma} : Default{comma + 1, whole.end - 1};
}

std::optional<std::string> content_of(const Files& files, const std::string& name) {
  return files.contains(name) ? std::optional(files.at(name)) : std::nullopt;
}

Files candidates_in(const Path& folder) {
  Files files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (is_experiment_file(name) && entry.is_regular_file()) files[name] = read_file(entry.path());
  }
  return files;
}

}  // namespace

bool is_experiment_file(std::string_view name) {
  if (name.starts_with('.') || name.find('/') != std::string_view::npos) return false;
  return name == kRecipeFile || name == kProtocolFile || name.ends_with(".h") || name.ends_with(".hpp");
}

// A name that ends any quoted text counts, so that an #include through a macro or a folder is found too.
Files without_unused_headers(Files files) {
  Files used;
  used.insert(files.extract(kProtocolFile));
  for (std::vector<std::string> unread{kRecipeFile}; !unread.empty();) {
    auto file = files.extract(unread.back());
    unread.pop_back();
    if (file.empty()) continue;
    for (const auto& [name, text] : files) {
      if (file.mapped().find('"' + name + '"') != std::string::npos ||
          file.mapped().find('/' + name + '"') != std::string::npos)
        unread.push_back(name);
    }
    used.insert(std::move(file));
  }
  return used;
}

Files files_in(const Path& folder) { return without_unused_headers(candidates_in(folder)); }

std::vector<std::string> revert_files(const Path& folder, const Files& from, const Files& to) {
  const Files present = candidates_in(folder);
  std::vector<std::string> left;
  for (const auto& [name, after] : to) {
    const auto now = content_of(present, name), before = content_of(from, name);
    if (now == after || before == after) continue;
    now == before ? write_file(folder / name, after) : left.push_back(name);
  }
  return left;
}

void set_files(const Path& folder, const Files& files) {
  for (const auto& [name, text] : files_in(folder)) {
    if (!files.contains(name)) fs::remove(folder / name);
  }
  revert_files(folder, candidates_in(folder), files);
}

int64_t code_size(std::string_view text) { return std::ssize(tokens_of(text)); }

std::string without_defaults(std::string_view text) {
  Tokens tokens = tokens_of(text);
  for (const auto [first, end] : defaults_in(tokens))
    std::ranges::fill(std::span(tokens).subspan(first, end - first), "");
  std::string rest;
  for (const std::string_view token : tokens) {
    if (!token.empty()) rest.append(token).push_back(' ');
  }
  return rest;
}

std::optional<std::string> with_default(std::string_view text, std::string_view name, std::string_view value,
                                        bool is_small_run) {
  const Tokens tokens = tokens_of(text);
  for (const Default whole : defaults_in(tokens)) {
    if (tokens[whole.first - 2] != fmt::format("\"{}\"", name)) continue;
    const auto [first, end] = arm_in_use(tokens, whole, is_small_run);
    const size_t start = tokens[first].data() - text.data();
    const size_t stop = tokens[end - 1].data() + tokens[end - 1].size() - text.data();
    // The two arms of sized() must have one type.
    const std::string_view old = text.substr(start, stop - start);
    const bool needs_point = first != whole.first && is_digit(old[old.starts_with('.') ? 1 : 0]) &&
                             old.find_first_of(".eE") != std::string_view::npos &&
                             value.find_first_not_of("-0123456789") == std::string_view::npos;
    return fmt::format("{}{}{}{}", text.substr(0, start), value, needs_point ? ".0" : "", text.substr(stop));
  }
  return std::nullopt;
}

}  // namespace scoria::research
