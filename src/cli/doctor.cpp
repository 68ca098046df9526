#include "doctor/doctor.h"

#include "cli/common.h"

namespace scoria {
namespace {

class Doctor final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("--device", options_.device, "The one to test: auto, cpu, hip:N or cuda:N");
    flags.flag("--self-test", options_.runs_self_test,
               "Run every kernel and a short training, and compare them with the CPU");
    flags.option("--only", options_.only, "Run only the self-test's checks whose names begin so");
    flags.option("--report", options_.report,
                 "Where the self-test's report goes (default: self-test.md in SCORIA_HOME)");
  }

  Outcome produce() override { return examine(options_); }

  DoctorOptions options_;
};

}  // namespace

std::unique_ptr<CliCommand> doctor_command() { return std::make_unique<Doctor>(); }

}  // namespace scoria
