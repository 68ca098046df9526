#pragma once

#include <string>

namespace scoria {

// What a command has to show: `text` for people, or with --json the one object.
struct Outcome {
  std::string text, json;
  std::string error;  // If set, the command has failed all the same.
};

}  // namespace scoria
