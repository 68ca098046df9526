#include "cli/common.h"
#include "tools/kit/commands.h"

namespace scoria::cli {
namespace {

class KitMake final : public CliCommand {
  void declare(Flags& flags) override {
    flags.required("target", options_.target, "cpu, or a GPU such as gfx1201 or sm_90");
    flags.required("--out", options_.out, "A new folder; ./x kit gives it");
    flags.flag("--bench", options_.has_bench, "Add the tiny benchmark suite");
    flags.option("--job", options_.job, "Add this job file, of one rank");
    flags.flag("--rec", options_.has_rec, "Add the recommendation DNN");
    flags.option("--data", options_.data, "A folder from prepare (default: the starter corpus)");
    flags.option("--depth", options_.depth,
                 "Of the GPT. It and the next three default to the target's published shape");
    flags.option("--seq-len", options_.seq_len, "Context length");
    flags.option("--batch-size", options_.batch_size, "Rows in a micro-batch");
    flags.option("--total-batch-size", options_.total_batch_size, "Tokens in a step");
  }

  ExitStatus run() override {
    kit::make(options_);
    return ExitStatus::passed;
  }

  kit::MakeOptions options_;
};

class KitRun final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("out", options_.out, "The folder for report.md, report.json and log.txt");
    flags.option("--only", options_.only,
                 "The stages to run, between commas: own, self-test, tuned, kernels, peer, job, rec, bench");
    flags.option("--skip", options_.skipped, "The stages to leave out");
    flags.duration("--time-limit", options_.seconds, "For the whole run (default: 570 s)");
    flags.option("--device", options_.device, "hip:N or cuda:N (default: the first GPU that the kit was made for)");
    flags.option("--python", options_.python, "One that has torch (default: python3 or python, on the PATH)");
  }

  Outcome produce() override { return kit::run(options_); }

  kit::RunOptions options_;
};

}  // namespace

std::vector<CommandEntry> kit_commands() {
  std::vector<CommandEntry> commands;
  commands.push_back(
      {"make", "Gather what proves and times Scoria on a machine with no compiler", std::make_unique<KitMake>()});
  commands.push_back({"run", "Prove and time Scoria here, and write a report", std::make_unique<KitRun>()});
  return commands;
}

}  // namespace scoria::cli
