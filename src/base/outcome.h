#pragma once

#include <string>

#include "base/error.h"

namespace scoria::inline base {

// What a command has to show: `text` for people, or with --json the one object.
struct Outcome {
  std::string text, json;
  std::string error;  // If set, the command has failed all the same.
  Cause cause = Cause::other;
  std::string error_after_text;  // If set, it takes the place of an error that `text` has told already.

  // A report that cannot be written fails the command, but its results are still shown.
  template <class Write>
  void try_to_write(Write write) {
    try {
      write();
    } catch (const Error& failure) {
      error = failure.what();
    }
  }
};

}  // namespace scoria::inline base
