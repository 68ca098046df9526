#include "bench/commands.h"
#include "cli/bench_workload.h"
#include "cli/commands.h"
#include "cli/common.h"

namespace scoria {
namespace {

class Report final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("runs,--runs", options_.runs, "Folders of .data files, which are pooled; or one table of results");
    flags.option("--config", options_.config, "A suite file, whose weights replace the recorded ones");
    flags.option("--html", options_.html, "Also write a page, with plots and each error's log");
    flags.footer("Example: scoria bench report --runs runs/l40s --html report.html");
  }

  Outcome produce() override { return bench::report(options_); }

  bench::ReportOptions options_;
};

class Compare final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("runs,--runs", options_.runs, "The baseline, and then the runs to set beside it: folders or tables");
    flags.option("--fail-below", options_.fail_below,
                 "Exit with 1 if a run's ratio is below this, or it breaks a bench");
    flags.footer("Example: scoria bench compare runs/accepted runs/today --fail-below 0.95");
  }

  Outcome produce() override { return bench::compare(options_); }

  bench::CompareOptions options_;
};

}  // namespace

std::vector<CommandEntry> bench_commands() {
  std::vector<CommandEntry> commands;
  commands.push_back({"report", "Score a run, as milabench does", std::make_unique<Report>()});
  commands.push_back({"compare", "Set runs side by side, on the benches that they share", std::make_unique<Compare>()});
  add_workload_commands(commands);
  return commands;
}

}  // namespace scoria
