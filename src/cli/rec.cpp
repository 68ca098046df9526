#include "base/interrupts.h"
#include "cli/common.h"
#include "fleet/ranks.h"
#include "interop/paddlerec/commands.h"

namespace scoria::cli {
namespace {

// A command that works on a config's model.
class ModelCommand : public ReportingCommand {
 protected:
  void declare_model(Flags& flags, const std::string& help_of_ngpu) {
    flags.option("-m,--config_yaml,--config", options_.config,
                 "A PaddleRec config (default: a demo on generated data)");
    flags.option("-o,--opt", options_.overrides, "KEY=VALUE... in place of the config's, as in runner.epochs=3");
    device_.declare(flags);
    flags.option("--seed", seed_, "The same as -o runner.seed=N");
    flags.option("--top_n,--top-n", options_.top_n,
                 "The items that a retrieval model gives for each row (default: 20)");
    flags.option("--ngpu", ranks_, help_of_ngpu);
  }

  // PaddleRec's spelling has one dash.
  void take_words(std::vector<std::string>& words) override {
    std::ranges::replace(words, std::string("-top_n"), std::string("--top_n"));
    words_ = words;
  }

  int ranks() const {
    check_range("--ngpu", ranks_, 1, 1024);
    return static_cast<int>(ranks_.value_or(1));
  }

  paddlerec::ModelOptions model() const {
    check_range("--top_n", options_.top_n, 1, 1000);
    paddlerec::ModelOptions options = options_;
    options.device = device_.device;
    options.precision = device_.precision;
    options.threads = checked_threads(device_.threads);
    if (seed_) options.overrides.push_back(fmt::format("runner.seed={}", *seed_));
    return options;
  }

  std::vector<std::string> words_;
  std::optional<int64_t> ranks_;

 private:
  paddlerec::ModelOptions options_;
  DeviceFlags device_;
  std::optional<int64_t> seed_;
};

// One that starts ranks of itself.
class RankedCommand : public ModelCommand {
 protected:
  static constexpr const char* kHelpOfNgpu = "Start this many ranks here, which share out each batch and large tables";

  virtual Outcome produce_on_rank() = 0;

 private:
  ExitStatus run() final {
    if (ranks() == 1 || is_launched_rank()) return ReportingCommand::run();
    return run_local_ranks({ranks(), paddlerec::chosen_device(model()), words_});
  }

  Outcome produce() final {
    return produce_as_rank(ranks_, [&] { return produce_on_rank(); });
  }
};

class RecTrain final : public RankedCommand {
  void declare_own(Flags& flags) override {
    declare_model(flags, kHelpOfNgpu);
    flags.flag("--resume", resumes_, "Continue from the last checkpoint in runner.model_save_path");
    flags.option("--stop-after", spec_.budget.stop_after, "Save and stop once the run has this many steps");
    flags.duration("--checkpoint-every", checkpoint_seconds_, "Between checkpoints within an epoch (default: 10m)");
    flags.flag("--trace", traces_, "Print the time of each kernel");
    flags.option("--save-gradients", gradients_, "Write the first step's gradients to this new folder");
    flags.overwrite();
    flags.encoding();
    flags.footer("An earlier run in runner.model_save_path is kept aside there, unless --overwrite is given.");
    flags.example("rec train -m models/rank/dnn/config.yaml -o runner.use_gpu=True runner.epochs=3");
  }

  Outcome produce_on_rank() override {
    check_range("--stop-after", spec_.budget.stop_after, 1, INT32_MAX);
    spec_.saving.every_seconds = checkpoint_seconds_.value_or(600);
    spec_.sinks = {.trace_every = traces_ ? 1 : 0, .gradients = gradients_};
    return paddlerec::train(model(), spec_, resumes_);
  }

  RunSpec spec_;
  bool resumes_ = false, traces_ = false;
  std::string gradients_;
  std::optional<double> checkpoint_seconds_;
};

class Infer final : public RankedCommand {
  void declare_own(Flags& flags) override {
    declare_model(flags, kHelpOfNgpu);
    flags.option("--predictions", options_.predictions,
                 "Gets a line for each row (default: predictions.txt beside the epochs)");
    flags.option("--report", options_.report, "The HTML report (default: report.html beside the epochs)");
    flags.overwrite();
    flags.encoding();
    flags.footer("Here --precision auto is fp32.");
    flags.example("rec infer -m models/rank/dnn/config.yaml --predictions scores.txt");
  }

  Outcome produce_on_rank() override { return paddlerec::infer(model(), options_); }

  paddlerec::InferOptions options_;
};

class PlanModel final : public ModelCommand {
  void declare_own(Flags& flags) override {
    declare_model(flags, "Ranks to plan for");
    flags.option("--target", options_.target, "cpu, or a GPU such as gfx942, which need not be present");
    flags.option("--emit", options_.emit,
                 "A folder for the graphs, the launches, and the kernels as source and compiled");
    flags.overwrite();
    flags.option("--bundle", options_.bundle,
                 "A folder for the program and the kernels of rec train, to take to a machine with no compiler");
    flags.example("rec plan -m models/rank/dlrm/config_bigdata.yaml --target gfx942 --ngpu 8");
  }

  Outcome produce() override {
    options_.ranks = ranks();
    return paddlerec::plan(model(), options_);
  }

  paddlerec::PlanOptions options_;
};

void declare_reading(Flags& flags, paddlerec::ConvertOptions& options) {
  flags.option("--columns", options.columns, "A,B,...: the names, for a table with no header");
  flags.option("--delimiter", options.delimiter, "One character, or tab (default: guessed)");
  flags.choice("--decimal", options.decimal, {"point", "comma"}, "What stands before a fraction (default: guessed)");
  flags.overwrite();
  flags.encoding();
}

class Convert final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("files", options_.files, "CSV, TSV or Parquet tables with the same columns");
    flags.required("--out", options_.out, "A new or empty folder, for the data and its config.yaml");
    flags.repeated("--label", options_.labels, "A column to predict: two classes, or a number. It may be repeated");
    flags.repeated("--positive", options_.positives, "Its value that counts as 1 (default: 1, true or yes)");
    flags.option("--test", options_.test, "A table of test rows (default: every fifth row)");
    flags.option("--dense", options_.dense, "Columns to take as amounts");
    flags.option("--sparse", options_.sparse, "Columns to take as categories");
    flags.option("--ignore", options_.ignored, "Columns to leave out");
    flags.option("--list", options_.lists, "Columns to take as lists of categories");
    flags.option("--missing", options_.missing, "Further words that stand for a missing number");
    flags.option("--time", options_.time, "The column of times: the latest fifth of the rows is tested on");
    flags.option("--user", options_.user, "The column of users, for --history and as the --group");
    flags.repeated("--history", options_.histories,
                   "COLUMN gives each row its user's earlier values there; LIST=COLUMN reads them from LIST");
    flags.option("--history-length", history_length_, "How many of the latest it keeps (default: 50)");
    flags.option("--group", options_.group, "The column within whose values rows are ranked, for grouped AUC and NDCG");
    flags.option("--weight", options_.weight, "The column that says how much each row counts in training");
    declare_reading(flags, options_);
    flags.option("--like", options_.like, "The folder of an earlier conversion: encodes new rows for its model");
    flags.example("rec convert visits.csv --label bought --positive yes --out visits");
  }

  Outcome produce() override {
    catch_interrupts();
    check_range("--history-length", history_length_, 1, 1000);
    options_.history_length = static_cast<int>(history_length_.value_or(options_.history_length));
    return paddlerec::convert(options_);
  }

  paddlerec::ConvertOptions options_;
  std::optional<int64_t> history_length_;
};

class Predict final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("folder", options_.reading.like, "The folder that rec convert wrote, or a config in it");
    flags.option("files", options_.reading.files, "CSV, TSV or Parquet tables of new rows");
    flags.option("--out", options_.out, "The CSV to write (default: predictions.csv)");
    flags.repeated("--id", options_.ids,
                   "A column to copy beside the predictions (default: one that told the rows apart)");
    flags.option("-o,--opt", overrides_, "KEY=VALUE..., as for rec train");
    device_.declare(flags);
    declare_reading(flags, options_.reading);
    flags.example("rec predict visits new.csv --id visit --out scores.csv");
  }

  Outcome produce() override {
    if (options_.reading.files.empty()) refuse("name a table, as in scoria rec predict visits new.csv");
    return paddlerec::predict({"", overrides_, device_.device, device_.precision, checked_threads(device_.threads)},
                              options_);
  }

  paddlerec::PredictOptions options_;
  std::vector<std::string> overrides_;
  DeviceFlags device_;
};

}  // namespace

std::vector<CommandEntry> rec_commands() {
  std::vector<CommandEntry> commands;
  commands.push_back({"train", "Train the model of a PaddleRec config", std::make_unique<RecTrain>()});
  commands.push_back(
      {"infer", "Score a trained model, and write its predictions and a report", std::make_unique<Infer>()});
  commands.push_back({"convert", "Turn a table into data and a config", std::make_unique<Convert>()});
  commands.push_back({"predict", "Score the rows of a raw table, into a CSV", std::make_unique<Predict>()});
  commands.push_back({"plan", "Show the memory and work that training would take", std::make_unique<PlanModel>()});
  return commands;
}

}  // namespace scoria::cli
