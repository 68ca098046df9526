#include "cli/common.h"
#include "interop/huggingface/saved_model.h"
#include "interop/torchtitan/step_folders.h"
#include "tasks/text/trained_model.h"

namespace scoria::cli {
namespace {

class Export final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("run", run_, "A run's folder, or a job's checkpoint");
    flags.option("--out", out_, "The folder to write (default: export, in the run's)");
    device_.declare(flags);
    flags.overwrite();
    flags.example("export run --out model");
  }

  Outcome produce() override {
    const Path run_folder = std::filesystem::is_regular_file(run_) ? Path(run_).parent_path() : Path(run_);
    const Path out = out_.empty() ? run_folder / "export" : Path(out_);
    const std::optional<Path> saved = torchtitan::find_saved_model(run_);
    if (saved && !text::holds_recipe(*saved)) return huggingface::export_saved_model(*saved, out);
    return text::TrainedModel(saved.value_or(run_), device_.precision, *device_.open()).export_to(out);
  }

  std::string run_, out_;
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<CliCommand> export_command() { return std::make_unique<Export>(); }

}  // namespace scoria::cli
