#pragma once

#include "base/text.h"
#include "support/support.h"

namespace scoria {

// What the shell is offered for the last word.
inline std::vector<std::string> offered(std::vector<std::string> words) {
  words.insert(words.begin(), "complete");
  return split(trimmed(run_scoria(words).output), '\n');
}

// Those of the help, as in "train" and "rec train".
inline std::vector<std::string> public_commands() {
  std::vector<std::string> commands;
  for (const std::string& name : offered({""})) {
    const std::vector<std::string> verbs = name == "completion" ? std::vector<std::string>() : offered({name, ""});
    for (const std::string& verb : verbs) commands.push_back(fmt::format("{} {}", name, verb));
    if (verbs.empty()) commands.push_back(name);
  }
  return commands;
}

}  // namespace scoria
