#include "interop/onnx/export.h"
#include "cli/any_model.h"
#include "interop/huggingface/hub.h"
#include "interop/huggingface/saved_model.h"
#include "interop/paddlerec/commands.h"
#include "interop/torchtitan/checkpoint_record.h"
#include "tasks/text/trained_model.h"

namespace scoria::cli {
namespace {

class Export final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("run", run_, "A run's folder, a job's checkpoint, or a recommendation model's folder or config");
    flags.option("--out", out_, "The folder to write (default: export, adapter or onnx, in the run's)");
    flags.choice("--format", format_, {"model", "peft", "onnx"},
                 "The whole model with any LoRA merged, only the adapters, or a graph to serve");
    flags.option("--seq-len", seq_len_, "For ONNX, a shorter context than a published model has");
    device_.declare(flags);
    flags.overwrite();
    flags.example("export run --out model");
  }

  Outcome produce() override {
    if (seq_len_ && format_ != "onnx") refuse("--seq-len goes with --format onnx");
    if (paddlerec::is_trained_model(run_)) {
      if (format_ != "onnx") refuse("{}: a recommendation model is exported with --format onnx", run_);
      return paddlerec::export_onnx(run_, out_);
    }
    const Path run_folder = std::filesystem::is_regular_file(run_) ? Path(run_).parent_path() : Path(run_);
    const AnyModel model(run_);
    if (out_.empty() && !std::filesystem::exists(run_) && model.has_config)
      refuse("{}: name a folder with --out", run_);
    const Path out = out_.empty() ? run_folder / usual_folder() : Path(out_);
    if (format_ == "onnx") return export_onnx(model, out);
    if (format_ == "peft") {
      if (!model.has_config) refuse("{}: peft loads only the adapters of a Hugging Face model, not a recipe's", run_);
      const std::optional<torchtitan::SavedProgress> saved = torchtitan::progress_in(model.place);
      return huggingface::export_adapters(model.place, out,
                                          huggingface::name_of_model(saved ? saved->initial.value_or("") : ""));
    }
    if (model.has_config) return huggingface::export_saved_model(model.place, out);
    return text::TrainedModel(model.place, device_.precision, *device_.open()).export_to(out);
  }

  std::string usual_folder() const { return format_ == "model" ? "export" : format_ == "peft" ? "adapter" : format_; }

  Outcome export_onnx(const AnyModel& model, const Path& out) const {
    if (device_.precision != "auto" && device_.precision != "fp32")
      refuse("--precision: an ONNX export computes in fp32");
    text::StoredModel stored = model.open("fp32", *open_device("cpu", 1));
    if (seq_len_ && !stored.may_shorten) refuse("--seq-len: a recipe keeps the context that it was trained with");
    check_range("--seq-len", seq_len_, 1, stored.settings.seq_len);
    stored.settings.seq_len = seq_len_.value_or(stored.settings.seq_len);
    return onnx::export_language_model(
        stored, out,
        model.has_config ? huggingface::role_of_export(model.place) : text::role_of_run_export(model.place));
  }

  std::optional<int64_t> seq_len_;
  std::string run_, out_, format_ = "model";
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<CliCommand> export_command() { return std::make_unique<Export>(); }

}  // namespace scoria::cli
