#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "jinja/syntax.h"
#include "jinja/values.h"

namespace scoria::jinja {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_of_name(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> all() {
    for (bool starts_line = true; !rest_.empty();) {
      const size_t length = before_tag();
      std::string text(take(length));
      const char kind = rest_.empty() ? '{' : take(2)[1];
      const size_t margin = text.find_last_not_of(" \t") + 1;
      if (skips("-")) {
        text = stripped(text, nullptr, /*left=*/false);
      } else if (!skips("+") && kind != '{' && (margin == 0 ? starts_line : text[margin - 1] == '\n')) {
        text.erase(margin);
      }
      if (!text.empty()) add(Token::Kind::text, text);
      if (rest_.empty() && kind == '{') break;
      const char control = kind == '#' ? skip_comment() : read_tag(kind);
      if (control == '-') take(rest_.find_first_not_of(kBlanks));
      starts_line = control == 0 && kind != '{' && skips("\n");
    }
    add(Token::Kind::end, "the end");
    return std::move(tokens_);
  }

 private:
  size_t before_tag() const {
    size_t at = rest_.find('{');
    while (at < rest_.size() - 1 && std::string_view("{%#").find(rest_[at + 1]) == std::string::npos)
      at = rest_.find('{', at + 1);
    return at < rest_.size() - 1 ? at : rest_.size();
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool skips(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void add(Token::Kind kind, std::string_view text, Json value = {}) {
    tokens_.push_back({kind, std::string(text), line_, std::move(value)});
  }

  // These two give the sign that controls the blanks after them, or 0.
  char skip_comment() {
    const std::string_view comment = take(rest_.find("#}"));
    if (!skips("#}")) refuse("line {}: a comment has no end", line_);
    return comment.ends_with('-') || comment.ends_with('+') ? comment.back() : '\0';
  }

  char read_tag(char kind) {
    add(kind == '{' ? Token::Kind::print : Token::Kind::block, "a tag");
    const std::string close = kind == '{' ? "}}" : "%}";
    for (int braces = 0;; braces += tokens_.back().text == "{" ? 1 : tokens_.back().text == "}" ? -1 : 0) {
      take(rest_.find_first_not_of(kBlanks));
      if (rest_.empty()) refuse("line {}: a tag has no end", line_);
      const char first = rest_[0];
      if (braces == 0 && (skips(close) || skips("-" + close) || skips("+" + close))) {
        add(Token::Kind::close, close);
        return first == close[0] ? '\0' : first;
      }
      read_word();
    }
  }

  void read_word() {
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    const auto run_from = [&](size_t at, auto belongs) {
      return static_cast<size_t>(std::find_if_not(rest_.begin() + at, rest_.end(), belongs) - rest_.begin());
    };
    if (size_t length = run_from(0, is_digit); length > 0) {
      if (length + 1 < rest_.size() && rest_[length] == '.' && is_digit(rest_[length + 1]))
        length = run_from(length + 1, is_digit);
      const Json number = try_parse_json(take(length));
      if (!number.is_number()) refuse("line {}: a number cannot be read", line_);
      return add(Token::Kind::constant, "a number", number);
    }
    if (is_of_name(rest_[0])) return add(Token::Kind::name, take(run_from(0, is_of_name)));
    constexpr std::array kPairs{"==", "!=", "<=", ">=", "//", "**"};
    add(Token::Kind::sign, take(std::ranges::count(kPairs, rest_.substr(0, 2)) > 0 ? 2 : 1));
  }

  void read_string() {
    const std::string quote(take(1));
    std::string text;
    while (!skips(quote)) {
      if (rest_.empty()) refuse("line {}: a text has no closing quote", line_);
      text += skips("\\") ? read_escape() : std::string(take(1));
    }
    add(Token::Kind::constant, "a text", text);
  }

  std::string read_escape() {
    std::string letter(take(1));
    if (letter == "\n") return "";
    if (letter == "'") return letter;
    const std::string as_json =
        letter == "x" ? "u00" + std::string(take(2)) : letter + std::string(take(letter == "u" ? 4 : 0));
    const Json character = try_parse_json("\"\\" + as_json + '"');
    return character.is_string() && letter != "/" ? character.get<std::string>() : "\\" + as_json;
  }

  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokens_of(std::string_view source) {
  std::string text = replace_all(replace_all(std::string(source), "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).all();
}

}  // namespace scoria::jinja
