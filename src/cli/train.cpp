#include "cli/common.h"
#include "train/trainer.h"

namespace scoria {
namespace {

class Train final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    declare_run_request(flags, options_.request);
    device_.declare(flags);
    flags.option("--out", options_.out, "The run's folder (default: a new one under ./runs)");
    flags.flag("--resume", options_.resume, "Continue the run in --out, or the latest under ./runs");
    flags.option("--stop-after", options_.stop_after, "Save and stop once the run has this many steps");
    flags.option("--checkpoint-every", options_.checkpoint_seconds, "Seconds between checkpoints (default: 60)");
    flags.flag("--trace", options_.trace, "Print the time of each kernel, and write trace.json for Chrome or Perfetto");
    flags.option("--save-gradients", options_.gradients_file,
                 "Write the first step's gradients to this safetensors file");
    declare_held_out(flags, held_out_);
    flags.flag("--audit", options_.audits, "Refuse a model that sees later tokens or learns while it is evaluated");
  }

  Outcome produce() override {
    options_.held_out = part_named(held_out_);
    options_.request.precision = device_.precision;
    return train(options_, *device_.open());
  }

  TrainOptions options_;
  std::string held_out_ = "all";
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<CliCommand> train_command() { return std::make_unique<Train>(); }

}  // namespace scoria
