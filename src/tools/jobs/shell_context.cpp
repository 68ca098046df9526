#include "tools/jobs/shell_context.h"

#include <algorithm>

namespace scoria::jobs {
namespace {

constexpr std::string_view kWordBreaks = " \t\n;&|()<>";

}  // namespace

void ShellContext::enter(Level level, size_t length) {
  levels_.push_back(level);
  at_ += length;
}

void ShellContext::leave(size_t length) {
  levels_.pop_back();
  at_ += length;
}

void ShellContext::read_redirection() {
  HereDocument& document = documents_.emplace_back();
  at_ += 2;
  document.strips_tabs = script_.substr(at_).starts_with('-');
  at_ = std::min(script_.find_first_not_of(" \t", at_ + (document.strips_tabs ? 1 : 0)), script_.size());
  for (char quote = '\0'; at_ < script_.size(); ++at_) {
    const char letter = script_[at_];
    if (quote == '\0' && kWordBreaks.find(letter) != std::string_view::npos) break;
    const bool is_quote = quote == '\0' ? letter == '\'' || letter == '"' : letter == quote;
    if (is_quote) quote = quote == '\0' ? letter : '\0';
    if (is_quote || (letter == '\\' && quote == '\0')) {
      document.is_literal = true;
    } else {
      document.delimiter += letter;
    }
  }
}

void ShellContext::advance_in_document(std::string_view rest) {
  const HereDocument& document = documents_.front();
  if (script_[at_ - 1] == '\n') {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    const size_t tabs = document.strips_tabs ? std::min(line.find_first_not_of('\t'), line.size()) : 0;
    if (line.substr(tabs) == document.delimiter) {
      at_ += line.size() + 1;
      documents_.pop_front();
      is_in_document_ = !documents_.empty();
      has_substitution_in_document_ = false;
      return;
    }
  }
  has_substitution_in_document_ |= rest.starts_with("$(") || rest[0] == '`';
  at_ += rest[0] == '\\' && !document.is_literal ? 2 : 1;
}

void ShellContext::advance_in_command(std::string_view rest) {
  const bool begins_word = at_ == 0 || kWordBreaks.find(script_[at_ - 1]) != std::string_view::npos;
  const bool is_nested = levels_.size() > 1, is_arithmetic = levels_.back() == Level::arithmetic;
  // A pattern of `case` ends in a bracket that closes nothing.
  is_lost_ |= rest.starts_with("$'") || (is_nested && begins_word && rest.starts_with("case "));
  if (rest[0] == '\'') return enter(Level::single_quotes, 1);
  if (rest[0] == '"') return enter(Level::double_quotes, 1);
  if (rest[0] == '(') return enter(levels_.back(), 1);
  if (rest[0] == ')' && is_nested) return leave(1);
  if (!is_arithmetic) {
    if (rest[0] == '#' && begins_word) return enter(Level::comment, 1);
    if (rest.starts_with("<<") && !rest.starts_with("<<<")) return read_redirection();
    is_in_document_ = rest[0] == '\n' && !documents_.empty();
  }
  at_ += rest.starts_with("<<<") ? 3 : 1;
}

void ShellContext::advance() {
  const std::string_view rest = script_.substr(at_);
  const Level level = levels_.back();
  if (is_in_document_) return advance_in_document(rest);
  if (level == Level::comment && rest[0] == '\n') return leave(0);
  if (level == Level::single_quotes && rest[0] == '\'') return leave(1);
  if (level == Level::comment || level == Level::single_quotes) {
    ++at_;
  } else if (rest[0] == '\\') {
    at_ += 2;
  } else if (rest[0] == '`') {
    level == Level::backquotes ? leave(1) : enter(Level::backquotes, 1);
  } else if (level != Level::backquotes && rest.starts_with("$(")) {
    enter(rest.starts_with("$((") ? Level::arithmetic : Level::command, 2);
  } else if (level == Level::command || level == Level::arithmetic) {
    advance_in_command(rest);
  } else {
    level == Level::double_quotes&& rest[0] == '"' ? leave(1) : static_cast<void>(++at_);
  }
}

// A shell never reads a variable's value as code.
std::optional<std::string> ShellContext::reference(size_t at, const std::string& variable, const std::string& value) {
  while (at_ < at) advance();
  std::string expansion = "${" + variable + "}";
  // Past it, the place is inside something else, as after a backslash.
  if (is_lost_ || at_ > at) return std::nullopt;
  if (is_in_document_) {
    const HereDocument& document = documents_.front();
    if (!document.is_literal) return has_substitution_in_document_ ? std::nullopt : std::optional(expansion);
    const bool could_end_it = value.find_first_of("\n\t") != std::string::npos ||
                              (!value.empty() && document.delimiter.find(value) != std::string::npos);
    return could_end_it ? std::nullopt : std::optional(value);
  }
  switch (levels_.back()) {
    case Level::command:
      return '"' + expansion + '"';
    case Level::single_quotes:
      return "'\"" + expansion + "\"'";
    case Level::double_quotes:
    case Level::comment:
      return expansion;
    case Level::arithmetic:
    case Level::backquotes:
      break;
  }
  return std::nullopt;
}

}  // namespace scoria::jobs
