#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace scoria {

enum class ExitStatus { passed = 0, failed = 1, bad_input = 2 };

// A fault to show the user: one or two lines that give the place, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  Error(ExitStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}
  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

// The usage or the input is wrong.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(ExitStatus::bad_input, fmt::format(text, std::forward<Args>(args)...));
}

// The work began and could not be finished.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(ExitStatus::failed, fmt::format(text, std::forward<Args>(args)...));
}

}  // namespace scoria
