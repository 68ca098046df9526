#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace scoria::inline base {

enum class ExitStatus { passed = 0, failed = 1, bad_input = 2 };

// What a failure lies with, where a program that supervises this one must know.
enum class Cause { other, storage, timeout, machine };

// A fault to show the user: one or two lines that give the place, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  Error(ExitStatus status, const std::string& message, Cause cause = Cause::other)
      : std::runtime_error(message), status_(status), cause_(cause) {}
  Cause cause() const { return cause_; }
  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
  Cause cause_;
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

// The same, where a file or a folder cannot be written.
template <class... Args>
[[noreturn]] void fail_to_store(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(ExitStatus::failed, fmt::format(text, std::forward<Args>(args)...), Cause::storage);
}

// Gives that cause to the errors of `work` that have none.
template <class Work>
auto blaming(Cause cause, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.cause() != Cause::other) throw;
    throw Error(error.status(), error.what(), cause);
  }
}

}  // namespace scoria::inline base
