#include "cli/any_model.h"
#include "interop/huggingface/hub.h"
#include "interop/huggingface/saved_model.h"
#include "interop/torchtitan/checkpoint_record.h"
#include "tasks/text/trained_model.h"

namespace scoria::cli {
namespace {

class Export final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("run", run_, "A run's folder, or a job's checkpoint");
    flags.option("--out", out_, "The folder to write (default: export or adapter, in the run's)");
    flags.choice("--format", format_, {"model", "peft"}, "The whole model, with any LoRA merged, or only the adapters");
    device_.declare(flags);
    flags.overwrite();
    flags.example("export run --out model");
  }

  Outcome produce() override {
    const Path run_folder = std::filesystem::is_regular_file(run_) ? Path(run_).parent_path() : Path(run_);
    const AnyModel model(run_);
    if (out_.empty() && !std::filesystem::exists(run_) && model.has_config)
      refuse("{}: name a folder with --out", run_);
    const Path out = out_.empty() ? run_folder / (format_ == "peft" ? "adapter" : "export") : Path(out_);
    if (format_ == "peft") {
      if (!model.has_config) refuse("{}: peft loads only the adapters of a Hugging Face model, not a recipe's", run_);
      const std::optional<torchtitan::SavedProgress> saved = torchtitan::progress_in(model.place);
      return huggingface::export_adapters(model.place, out,
                                          huggingface::name_of_model(saved ? saved->initial.value_or("") : ""));
    }
    if (model.has_config) return huggingface::export_saved_model(model.place, out);
    return text::TrainedModel(model.place, device_.precision, *device_.open()).export_to(out);
  }

  std::string run_, out_, format_ = "model";
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<CliCommand> export_command() { return std::make_unique<Export>(); }

}  // namespace scoria::cli
