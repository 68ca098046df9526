#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace CLI {
class App;
}

namespace scoria::cli {

// The flags of one command. It hides CLI11, which takes many seconds to compile, from the commands' files.
// A name without dashes is a positional argument. T is std::string, int64_t or double, or std::optional of one of
// them, or std::vector<std::string>.
class Flags {
 public:
  explicit Flags(CLI::App& app) : app_(&app) {}

  template <class T>
  void option(const std::string& name, T& value, const std::string& help);
  // One value each time that it is given, taken as it stands.
  void repeated(const std::string& name, std::vector<std::string>& values, const std::string& help);
  void required(const std::string& name, std::string& value, const std::string& help);
  void choice(const std::string& name, std::string& value, const std::vector<std::string>& choices,
              const std::string& help);
  // In seconds, or with a unit, as in 30m.
  void duration(const std::string& name, std::optional<double>& seconds, const std::string& help);
  // The first positional argument and all that follow it, untouched.
  void rest(const std::string& name, std::vector<std::string>& values, const std::string& help);
  void flag(const std::string& name, bool& value, const std::string& help);
  // --overwrite, for a command that writes, and --encoding, for one that reads text or tables. Both act by themselves.
  void overwrite();
  void encoding();
  // Each adds a line to the end of the help.
  void footer(const std::string& text);
  void example(const std::string& arguments);

 private:
  CLI::App* app_;
};

class CliCommand {
 public:
  virtual ~CliCommand() = default;
  virtual void declare(Flags& flags) = 0;
  // Sees the command line first, and may take out what `declare` cannot describe.
  virtual void take_words(std::vector<std::string>& /*words*/) {}
  virtual ExitStatus run() = 0;
};

struct CommandEntry {
  std::string name;
  std::string summary;  // Empty hides the command from the help.
  std::unique_ptr<CliCommand> command;
  std::vector<CommandEntry> verbs;  // In place of a command, as in `jobs run`.
};

// The commands, flags or values that can stand in place of the last of a command line's words.
std::vector<std::string> completions(const std::vector<std::string>& words, const std::vector<CommandEntry>& commands);

// Parses the arguments and runs the command that they name.
ExitStatus dispatch(int argc, char** argv, const std::vector<CommandEntry>& commands);

}  // namespace scoria::cli
