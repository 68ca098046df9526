#include "cli/commands.h"
#include "train/recipe.h"

namespace scoria {
namespace {

class Record final : public CliCommand {
  void declare(Flags& flags) override {
    flags.required("module", module_, "");
    flags.required("folder", folder_, "");
  }

  ExitStatus run() override {
    record_in_this_process(module_, folder_);
    return ExitStatus::passed;
  }

  std::string module_, folder_;
};

}  // namespace

std::unique_ptr<CliCommand> record_command() { return std::make_unique<Record>(); }

}  // namespace scoria
