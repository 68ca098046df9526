#pragma once

#include "base/error.h"
#include "tools/research/history.h"

namespace scoria::research {

// The idea's own fault. Any other error in a round is the machine's, and gives no verdict.
struct Crash : Error {
  Crash(std::string crash_kind, const std::string& reason, std::string lines = "")
      : Error(ExitStatus::failed, reason), kind(std::move(crash_kind)), details(std::move(lines)) {}
  std::string kind, details;
};

// Compiles and records the recipe in a frozen folder, with no device. Throws Crash if it is broken or breaks the rules.
RecipeFacts inspect(const Path& source, const Protocol& protocol);

// The message as if the recipe were in the current folder.
std::string without_folder(std::string message, const Path& source);
// Empty if the recipe has none of that name.
std::string value_of(const RecipeFacts& recipe, const std::string& hyper);

}  // namespace scoria::research
