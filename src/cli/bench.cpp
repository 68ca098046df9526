#include "base/environment.h"
#include "cli/bench_workload.h"
#include "cli/commands.h"
#include "cli/common.h"
#include "tools/bench/commands.h"

namespace scoria::cli {
namespace {

class BenchRun final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("--config", options_.config, "A suite file (default: the stock suite)");
    flags.option("--select", options_.selected, "Names, groups or tags, between commas (default: all)");
    flags.option("--exclude", options_.excluded, "Likewise; it prevails over --select");
    flags.flag("--list", options_.lists, "Show the chosen benches, and run nothing");
    flags.choice("--size", options_.size, {"auto", "tiny", "full"}, "auto is tiny on a CPU, and full on a GPU");
    flags.choice("--device", options_.device, {"auto", "cpu", "hip", "cuda"}, "auto is the GPUs, or else the CPU");
    flags.option("--ngpu", options_.gpus, "Use this many GPUs (default: all), or sets of cores (default: 2)");
    flags.option("--hosts", options_.hosts, "For the benches of several machines, between commas (default: Slurm's)");
    flags.option("--repeat", options_.repeats, "Run the whole suite this many times");
    flags.duration("--time-limit", options_.seconds, "For the whole run; each bench is timed for less, to fit");
    flags.option("--out", options_.out, "A new folder for the results (default: one under runs)");
    flags.option("--base", options_.base, "As in milabench, the results go to a new folder under its runs");
    flags.option("--resume", options_.resumed, "Go on with the run in this folder");
    flags.overwrite();
    flags.example("bench run --select flops,resnet50 --out runs/today");
  }

  Outcome produce() override {
    check_range("--ngpu", options_.gpus, 1, 1024);
    check_range("--repeat", options_.repeats, 1, 1000);
    return bench::run(options_);
  }

  bench::RunOptions options_;
};

class BenchReport final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("runs,--runs", options_.runs, "Folders of .data files, which are pooled; or one table of results");
    flags.option("--base", base_, "Pool all that lies under its runs");
    flags.option("--config", options_.config, "A suite file, whose weights replace the recorded ones");
    flags.option("--html", options_.html, "Also write a page, with plots and each error's log");
    flags.overwrite();
    flags.encoding();
    flags.example("bench report --runs runs/l40s --html report.html");
  }

  Outcome produce() override {
    if (!base_.empty()) options_.runs.push_back(Path(base_) / kRunsFolder);
    return bench::report(options_);
  }

  bench::ReportOptions options_;
  std::string base_;
};

class Compare final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("runs,--runs", options_.runs, "The baseline, and then the runs to set beside it: folders or tables");
    flags.option("--fail-below", options_.fail_below,
                 "Exit with 1 if a run's ratio is below this, or it breaks a bench");
    flags.encoding();
    flags.example("bench compare runs/accepted runs/today --fail-below 0.95");
  }

  Outcome produce() override { return bench::compare(options_); }

  bench::CompareOptions options_;
};

}  // namespace

std::vector<CommandEntry> bench_commands() {
  std::vector<CommandEntry> commands;
  commands.push_back({"run", "Run a suite of benches, and report", std::make_unique<BenchRun>()});
  commands.push_back({"report", "Score a run, as milabench does", std::make_unique<BenchReport>()});
  commands.push_back({"compare", "Set runs side by side, on the benches that they share", std::make_unique<Compare>()});
  add_workload_commands(commands);
  return commands;
}

}  // namespace scoria::cli
