#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

namespace scoria::inline base {

// A result, on standard output. Fails if it cannot be written.
void print_result(std::string_view text);

// A line on standard error. Safe from any thread, and never written over a progress line.
void print_message(std::string_view line);

template <class... Args>
void note(fmt::format_string<Args...> text, Args&&... args) {
  print_message(fmt::format(text, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> text, Args&&... args) {
  print_message("warning: " + fmt::format(text, std::forward<Args>(args)...));
}

// While one lives, notes and progress are dropped: of several ranks that would say the same, one is enough.
class Silence {
 public:
  explicit Silence(bool is_wanted = true);
  ~Silence();
  Silence(const Silence&) = delete;
  Silence& operator=(const Silence&) = delete;

 private:
  bool was_silent_;
};

bool progress_redraws();
// Redraws one line on a terminal; elsewhere prints a whole line, so callers there should call it sparingly.
void show_progress(std::string_view line);
void end_progress();

}  // namespace scoria::inline base
