#include "tools/doctor/probe.h"

#include "cli/commands.h"

namespace scoria::cli {
namespace {

class Probe final : public CliCommand {
  void declare(Flags& flags) override {
    flags.required("kind", options_.kind, "");
    flags.option("devices", options_.devices, "");
    flags.option("--memory", options_.memory_mb, "");
    flags.option("--seconds", options_.seconds, "");
    flags.flag("--large", options_.is_large, "");
  }

  ExitStatus run() override {
    probe_in_this_process(options_);
    return ExitStatus::passed;
  }

  ProbeOptions options_;
};

}  // namespace

std::unique_ptr<CliCommand> probe_command() { return std::make_unique<Probe>(); }

}  // namespace scoria::cli
