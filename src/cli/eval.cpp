#include "cli/common.h"
#include "interop/torchtitan/step_folders.h"
#include "tasks/text/trained_model.h"

namespace scoria::cli {
namespace {

class Eval final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("run", run_, "A run's folder");
    flags.option("--data", data_, "A corpus with the run's tokenizer (default: the run's own)");
    flags.option("--eval-tokens", eval_tokens_, "Validation tokens to score (default: as in the run)");
    declare_held_out(flags, held_out_);
    device_.declare(flags);
    flags.example("eval run --data corpus");
  }

  Outcome produce() override {
    if (torchtitan::find_saved_model(run_))
      refuse("{}: eval scores a recipe's run; a job is scored as it trains, with --validation.enable", run_);
    return text::TrainedModel(run_, device_.precision, *device_.open())
        .evaluate(data_, eval_tokens_, part_named(held_out_));
  }

  std::string run_, data_, held_out_ = "all";
  std::optional<int64_t> eval_tokens_;
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<CliCommand> eval_command() { return std::make_unique<Eval>(); }

}  // namespace scoria::cli
