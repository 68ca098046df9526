#include <unistd.h>

#include "cli/any_model.h"
#include "interop/huggingface/saved_model.h"

namespace scoria::cli {
namespace {

class Sample final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("run", run_, "A run's folder, a job's checkpoint, or a Hugging Face model's folder or id");
    flags.option("--prompt", options_.prompt, "The text to continue");
    flags.option("--prompts", options_.prompts_file, "A file with a prompt in each line or row; prints JSON Lines");
    flags.flag("--chat", options_.is_chat, "Answer the prompt as a user's message, by the model's chat template");
    flags.option("--system", options_.system, "With --chat, the system's message");
    flags.repeated("--stop", options_.stops, "End before this text. It may be given several times");
    flags.option("--batch-size", options_.batch_size, "The prompts that are under way at once (default: 16)");
    flags.option("--tokens", options_.tokens, "The most tokens to add (default: 100)");
    flags.option("--temperature", options_.temperature,
                 "0 always takes the likeliest token (default: the model's, or 1)");
    flags.option("--top-k", options_.top_k, "Draw from only this many of the likeliest tokens");
    flags.option("--top-p", options_.top_p, "Draw from the fewest tokens that have this probability together");
    flags.option("--seed", options_.seed, "For the draws (default: 42)");
    flags.option("--save-logits", options_.logits_file, "Write the logits of each draw to this safetensors file");
    flags.flag("--timings", options_.is_timed, "Give the seconds spent on prompts and on further tokens");
    device_.declare(flags);
    flags.overwrite();
    flags.encoding();
    flags.example("sample run --prompt \"It was\" --tokens 50");
    flags.example("sample HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt \"Why is the sky blue?\"");
  }

  Outcome produce() override {
    check(options_);
    options_.streams = !prints_json() && ::isatty(STDOUT_FILENO) != 0;
    const AnyModel model(run_);
    const std::unique_ptr<Device> device = device_.open();
    return text::sample_text(model.open(device_.precision, *device),
                             model.has_config ? huggingface::with_settings(options_, model.place) : options_, *device);
  }

  std::string run_;
  text::SampleOptions options_;
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<CliCommand> sample_command() { return std::make_unique<Sample>(); }

}  // namespace scoria::cli
