#pragma once

// Where in sh's syntax a place in a script lies, as far as quoting goes.

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

namespace scoria::jobs {

class ShellContext {
 public:
  explicit ShellContext(std::string_view script) : script_(script) {}

  // What to write at `at` so that the shell takes `value`, which `variable` also holds, as plain text. Nothing if that
  // cannot be made sure of. `at` never falls from call to call.
  std::optional<std::string> reference(size_t at, const std::string& variable, const std::string& value);

 private:
  enum class Level : uint8_t { command, arithmetic, double_quotes, single_quotes, backquotes, comment };
  struct HereDocument {
    std::string delimiter;
    bool is_literal = false, strips_tabs = false;
  };

  void advance();
  void advance_in_command(std::string_view rest);
  void advance_in_document(std::string_view rest);
  void read_redirection();
  void enter(Level level, size_t length);
  void leave(size_t length);

  std::string_view script_;
  size_t at_ = 0;
  std::deque<Level> levels_{Level::command};
  std::deque<HereDocument> documents_;  // Announced, and not yet ended.
  bool is_in_document_ = false, has_substitution_in_document_ = false;
  bool is_lost_ = false;  // After syntax that takes a whole parser, or on which shells differ.
};

}  // namespace scoria::jobs
