#include "base/console.h"
#include "base/environment.h"
#include "cli/commands.h"

namespace scoria::cli {
namespace {

class Completion final : public CliCommand {
  void declare(Flags& flags) override {
    flags.choice("shell", shell_, {"bash", "zsh", "fish"}, "The shell (default: bash)");
    flags.example("completion bash > ~/.local/share/bash-completion/completions/scoria");
  }

  ExitStatus run() override {
    print_result(read_file(share_directory() / "templates" / ("completion." + shell_)));
    return ExitStatus::passed;
  }

  std::string shell_ = "bash";
};

// What those scripts call, with the words typed so far.
class Complete final : public CliCommand {
  void declare(Flags& /*flags*/) override {}

  void take_words(std::vector<std::string>& words) override {
    typed_.assign(words.begin() + 1, words.end());
    words.resize(1);
  }

  ExitStatus run() override {
    for (const std::string& word : completions(typed_, all_commands())) print_result(word + "\n");
    return ExitStatus::passed;
  }

  std::vector<std::string> typed_;
};

}  // namespace

std::unique_ptr<CliCommand> completion_command() { return std::make_unique<Completion>(); }
std::unique_ptr<CliCommand> complete_command() { return std::make_unique<Complete>(); }

}  // namespace scoria::cli
