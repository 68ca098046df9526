#include "tools/doctor/doctor.h"

#include "cli/common.h"

namespace scoria::cli {
namespace {

class Doctor final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("--level", options_.level,
                 "0 reads files only; 1 (the default) verifies a matmul and copies; 2 adds memory, speed and copies "
                 "between GPUs; 3 adds a burn-in");
    flags.duration("--duration", options_.duration, "Of the burn-in, as in 90, 30m or 4h (default: 10m)");
    flags.option("--expect-gpus", options_.expected_gpus, "Fail if fewer are visible");
    flags.option("--device", options_.device, "Those to test: auto, cpu, hip, cuda, hip:N or cuda:N");
    flags.option("--prometheus", options_.prometheus, "Also write this file, for the node exporter");
    flags.flag("--strict", options_.is_strict, "Fail on a warning too");
    flags.duration("--timeout", options_.timeout, "After which a probe counts as hung");
    flags.option("--memory", options_.memory_mb, "Megabytes for the memory test (default: nearly all of a GPU's)");
    flags.option("--min-disk", options_.least_disk_gb, "Fail with fewer gigabytes free (default: 1)");
    flags.option("--kernel-log", options_.kernel_log, "The output of dmesg, where this user cannot read it");
    flags.flag("--self-test", options_.runs_self_test,
               "Run every kernel and a short training, and compare them with the CPU");
    flags.option("--only", options_.only, "Run only the self-test's checks whose names begin so");
    flags.option("--report", options_.report,
                 "Where the self-test's report goes (default: self-test.md in SCORIA_HOME)");
    flags.overwrite();
    flags.example("doctor --level 2 --expect-gpus 8");
  }

  Outcome produce() override {
    check_range("--level", options_.level, 0, 3);
    check_range("--expect-gpus", options_.expected_gpus, 0, 4096);
    check_range("--memory", options_.memory_mb, 4, int64_t{1} << 30);
    return examine(options_);
  }

  DoctorOptions options_;
};

}  // namespace

std::unique_ptr<CliCommand> doctor_command() { return std::make_unique<Doctor>(); }

}  // namespace scoria::cli
