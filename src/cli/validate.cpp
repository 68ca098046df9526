#include "cli/common.h"
#include "tools/validate/commands.h"

namespace scoria::cli {
namespace {

class Validate final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("out", options_.out, "A new or empty folder, for the runs and the reports");
    flags.option("--ngpu", options_.ranks, "The most devices to use; with no GPU, CPU ranks (default: 8)");
    flags.option("--test_suite,--test-suite", suite_,
                 "features, h100, models, layouts, rec, or a file of your own (default: features)");
    flags.option("--recipe", options_.recipe, "Prove this recipe under each layout, in place of the Llama");
    flags.option("--set", options_.sets, "That recipe's hyperparameters, as NAME=VALUE");
    flags.option("--data", options_.data, "Its corpus (default: as for train)");
    flags.option("--test_name,--test-name,--test", options_.names,
                 "Flavors to run, separated by commas (default: all)");
    flags.option("--exclude", options_.excluded, "Flavors to leave out, separated by commas");
    flags.option("--config_path,--config-path", options_.config,
                 "The job file that the flavors override (default: the debug Llama)");
    flags.option("--config_dir,--config-dir", config_folder_, "A folder whose debug_model.toml is that file");
    flags.choice("--device", options_.device, {"auto", "cpu"}, "cpu leaves the GPUs alone");
    flags.choice("--precision", options_.precision, {"auto", "fp32", "bf16"},
                 "auto is fp32, which has the tightest tolerances");
    flags.choice("--size", options_.size, {"auto", "tiny", "full"}, "auto is tiny on a CPU");
    flags.duration("--timeout", options_.timeout, "For each run (default: 30m)");
    flags.flag("--list", lists_, "Show the flavors, and run none");
    flags.option("--merge", merged_, "Folders of earlier validations, whose matrices are merged into `out`");
    flags.overwrite();
    flags.footer("--section.key VALUE overrides a key in every run.");
    flags.example("validate out --ngpu 8 --test_suite features");
    flags.example("validate out --recipe my.cpp --set depth=4");
  }

  void take_words(std::vector<std::string>& words) override { options_.overrides = torchtitan::take_overrides(words); }

  Outcome produce() override {
    check_range("--ngpu", options_.ranks, 1, 1024);
    if (options_.precision == "auto") options_.precision = "fp32";
    if (!config_folder_.empty() && !options_.config.empty()) refuse("choose one of --config_path and --config_dir");
    if (!config_folder_.empty()) options_.config = Path(config_folder_) / "debug_model.toml";
    options_.suite = !suite_.empty() ? suite_ : options_.recipe.empty() ? "features" : "recipe";
    if (options_.recipe.empty() && (options_.suite == "recipe" || !options_.sets.empty() || !options_.data.empty()))
      refuse("--set, --data and the suite 'recipe' need a --recipe");
    if (!options_.recipe.empty() && !options_.config.empty()) refuse("choose one of --recipe and a job file");
    if (lists_) return validate::list_flavors(options_);
    if (options_.out.empty()) refuse("name a folder for the reports, as in scoria validate out");
    return merged_.empty() ? validate::run_suite(options_) : validate::merge_results(merged_, options_.out);
  }

  validate::Options options_;
  std::string suite_, config_folder_;
  std::vector<std::string> merged_;
  bool lists_ = false;
};

}  // namespace

std::unique_ptr<CliCommand> validate_command() { return std::make_unique<Validate>(); }

}  // namespace scoria::cli
