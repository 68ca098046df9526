#include "cli/common.h"
#include "interop/huggingface/saved_model.h"
#include "interop/torchtitan/step_folders.h"
#include "tasks/text/trained_model.h"

namespace scoria::cli {
namespace {

class Sample final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("run", run_, "A run's folder, a job's checkpoint, or a Hugging Face model's folder");
    flags.option("--prompt", options_.prompt, "The text to continue");
    flags.option("--tokens", options_.tokens, "The most tokens to add (default: 100)");
    flags.option("--temperature", options_.temperature,
                 "0 always takes the likeliest token (default: the model's, or 1)");
    flags.option("--top-k", options_.top_k, "Draw from only this many of the likeliest tokens");
    flags.option("--top-p", options_.top_p, "Draw from the fewest tokens that have this probability together");
    flags.option("--seed", options_.seed, "For the draws (default: 42)");
    flags.option("--save-logits", options_.logits_file, "Write the logits of each draw to this safetensors file");
    device_.declare(flags);
    flags.overwrite();
    flags.example("sample run --prompt \"It was\" --tokens 50");
  }

  Outcome produce() override {
    check(options_);
    const std::optional<Path> saved = torchtitan::find_saved_model(run_);
    if (saved && !text::holds_recipe(*saved))
      return huggingface::sample_saved_model(*saved, options_, device_.precision, *device_.open());
    return text::TrainedModel(saved.value_or(run_), device_.precision, *device_.open()).sample(options_);
  }

  std::string run_;
  text::SampleOptions options_;
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<CliCommand> sample_command() { return std::make_unique<Sample>(); }

}  // namespace scoria::cli
