#include "cli/any_model.h"
#include "tasks/text/likelihood.h"
#include "tasks/text/trained_model.h"

namespace scoria::cli {
namespace {

class Eval final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("run", run_, "A run's folder, a job's checkpoint, or a Hugging Face model's folder or id");
    flags.option("--text", text_, "Give the loss and perplexity on this file: plain text, or rows with a `text`");
    flags.option("--choices", choices_,
                 "Give the accuracy on this file's rows, each a question, choices and an answer");
    flags.option("--seq-len", seq_len_,
                 "For those two, a shorter context than a published model's (default: its own, up to 8192)");
    flags.option("--data", data_, "A corpus with the run's tokenizer (default: the run's own)");
    flags.option("--eval-tokens", eval_tokens_, "Validation tokens to score (default: as in the run)");
    declare_held_out(flags, held_out_);
    device_.declare(flags);
    flags.encoding();
    flags.example("eval run --data corpus");
    flags.example("eval HuggingFaceTB/SmolLM2-135M-Instruct --text book.txt");
  }

  Outcome produce() override {
    const AnyModel model(run_);
    const std::unique_ptr<Device> device = device_.open();
    if (!text_.empty() || !choices_.empty()) return score(model, *device);
    if (model.is_of_job_or_hub || seq_len_) refuse("{}: name what to score it on, with --text or --choices", run_);
    return text::TrainedModel(run_, device_.precision, *device).evaluate(data_, eval_tokens_, part_named(held_out_));
  }

  Outcome score(const AnyModel& named, Device& device) const {
    constexpr int64_t kUsualContext = 8192;
    if ((!text_.empty() && !choices_.empty()) || !data_.empty() || eval_tokens_ || held_out_ != "all")
      refuse("give only one of --text, --choices, and the flags for a run's corpus");
    text::StoredModel model = named.open(device_.precision, device);
    int64_t& context = model.settings.seq_len;
    check_range("--seq-len", seq_len_, model.may_shorten ? 1 : context, context);
    if (model.may_shorten) context = seq_len_.value_or(std::min(context, kUsualContext));
    return text_.empty() ? text::score_choices(model, choices_, device) : text::score_text(model, text_, device);
  }

  std::string run_, data_, text_, choices_, held_out_ = "all";
  std::optional<int64_t> eval_tokens_, seq_len_;
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<CliCommand> eval_command() { return std::make_unique<Eval>(); }

}  // namespace scoria::cli
