#include "cli/commands.h"
#include "tools/doctor/self_test.h"

namespace scoria::cli {
namespace {

class Check final : public CliCommand {
  void declare(Flags& flags) override {
    flags.required("device", device_, "");
    flags.required("name", name_, "");
  }

  ExitStatus run() override {
    check_in_this_process(device_, name_);
    return ExitStatus::passed;
  }

  std::string device_, name_;
};

}  // namespace

std::unique_ptr<CliCommand> check_command() { return std::make_unique<Check>(); }

}  // namespace scoria::cli
