#include "fleet/machine.h"

#include "cli/commands.h"

namespace scoria::cli {
namespace {

class MachineCommand final : public CliCommand {
  void declare(Flags& flags) override { flags.flag("--readings", with_readings_, ""); }

  ExitStatus run() override {
    read_machine_in_this_process(with_readings_);
    return ExitStatus::passed;
  }

  bool with_readings_ = false;
};

}  // namespace

std::unique_ptr<CliCommand> machine_command() { return std::make_unique<MachineCommand>(); }

}  // namespace scoria::cli
