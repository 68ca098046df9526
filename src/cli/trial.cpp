#include "cli/commands.h"
#include "engine/device/gpu/trial_process.h"

namespace scoria::cli {
namespace {

class Trial final : public CliCommand {
  void declare(Flags& flags) override { flags.required("file", file_, ""); }

  ExitStatus run() override {
    gpu::attempt_for_parent(file_);
    return ExitStatus::passed;
  }

  std::string file_;
};

}  // namespace

std::unique_ptr<CliCommand> trial_command() { return std::make_unique<Trial>(); }

}  // namespace scoria::cli
