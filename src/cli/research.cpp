#include "cli/common.h"
#include "tools/research/commands.h"

namespace scoria::cli {
namespace {

void declare_folder(Flags& flags, std::string& folder) {
  flags.option("workspace", folder, "Its folder (default: the current one)");
}

void declare_rule(Flags& flags, std::string& rule) {
  flags.choice("--rule", rule, {"noise", "single"},
               "noise confirms a gain on further seeds; single lets one run decide, as autoresearch does");
}

void declare_slots(Flags& flags, std::optional<int64_t>& slots) {
  flags.option("--slots", slots, "The most GPUs to use at once (default: all), or the sets of cores (default: 1)");
}

void declare_campaign(Flags& flags, research::CampaignOptions& options) {
  declare_folder(flags, options.folder);
  declare_slots(flags, options.slots);
  flags.option("--data", options.data, "Where the protocol's corpus or config has moved to");
}

void declare_timeout(Flags& flags, std::optional<double>& timeout) {
  flags.duration("--timeout", timeout, "Return after this long, as in 100 or 9m, and let the round go on");
}

void check_slots(std::optional<int64_t> slots) { check_range("--slots", slots, 1, 256); }

class InitWorkspace final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    text::RunRequest& request = options_.request;
    flags.required("workspace", options_.folder, "A new or empty folder");
    flags.option("--tag", options_.tag, "The branch is autoresearch/TAG (default: today's date)");
    flags.option("--recipe", request.recipe, "The .cpp file to start from, or fast (default: the stock GPT)");
    flags.option("-m,--config", options_.config, "A recommendation config, whose model is then the recipe");
    flags.choice("--metric", options_.metric, {"auc", "loss"}, "What judges that model (default: auc)");
    declare_run_sizes(flags, request);
    device_.declare(flags, {"int16"});
    declare_rule(flags, options_.rule);
    declare_slots(flags, options_.slots);
    flags.duration("--deadline", options_.deadline,
                   "End a run after this long (default: twice the budget, and room to start and evaluate)");
    flags.overwrite();
    flags.example("research init night --data corpus --time-budget 300");
  }

  Outcome produce() override {
    check_slots(options_.slots);
    options_.device = device_.device;
    options_.request.precision = device_.precision;
    options_.threads = checked_threads(device_.threads);
    return research::init(options_);
  }

  research::InitOptions options_;
  DeviceFlags device_;
};

class Try final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("-m,--message", description_, "The idea, in a line");
    declare_campaign(flags, options_);
    declare_rule(flags, options_.rule);
    declare_timeout(flags, timeout_);
    flags.example("research try -m \"SwiGLU in the MLP\"");
  }

  Outcome produce() override {
    check_slots(options_.slots);
    return research::try_edit(options_, description_, timeout_);
  }

  research::CampaignOptions options_;
  std::string description_;
  std::optional<double> timeout_;
};

class Wait final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    declare_folder(flags, folder_);
    declare_timeout(flags, timeout_);
    flags.example("research wait night --timeout 9m");
  }
  Outcome produce() override { return research::wait(folder_, timeout_); }

  std::string folder_;
  std::optional<double> timeout_;
};

class Loop final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.option("--rounds", options_.rounds, "End after this many more verdicts");
    flags.option("--hours", options_.hours, "Begin no round after this long");
    flags.option("--agent", options_.agent,
                 "A shell command that reads the task on its input and edits train.cpp (default: search the "
                 "hyperparameters)");
    flags.duration("--agent-timeout", options_.agent_timeout, "End a call of the agent after this long (default: 20m)");
    declare_campaign(flags, options_);
    declare_rule(flags, options_.rule);
    flags.example("research loop night --hours 8");
  }

  Outcome produce() override {
    check_slots(options_.slots);
    return research::loop(options_);
  }

  research::LoopOptions options_;
};

class Report final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.flag("--final", is_final_, "Score the baseline and the best on the hidden split, as a loop does at its end");
    declare_campaign(flags, options_);
    flags.example("research report night --final");
  }

  Outcome produce() override {
    check_slots(options_.slots);
    return research::report(options_, is_final_);
  }

  research::CampaignOptions options_;
  bool is_final_ = false;
};

// A verb that takes only the workspace.
class OnWorkspace final : public ReportingCommand {
 public:
  OnWorkspace(const char* verb, Outcome (*work)(const std::string&)) : verb_(verb), work_(work) {}

 private:
  void declare_own(Flags& flags) override {
    declare_folder(flags, folder_);
    flags.example(fmt::format("research {} night", verb_));
  }

  Outcome produce() override { return work_(folder_); }

  const char* verb_;
  Outcome (*work_)(const std::string&);
  std::string folder_;
};

}  // namespace

std::vector<CommandEntry> research_commands() {
  std::vector<CommandEntry> commands;
  commands.push_back(
      {"init", "Make a workspace, fix its protocol and measure the baseline", std::make_unique<InitWorkspace>()});
  commands.push_back({"try", "Train the edit in train.cpp, and keep or revert it", std::make_unique<Try>()});
  commands.push_back({"wait", "Give the verdict of the round that is running, or the last", std::make_unique<Wait>()});
  commands.push_back({"loop", "Run rounds unattended, with an agent or a search", std::make_unique<Loop>()});
  commands.push_back({"stop", "End the running round or loop", std::make_unique<OnWorkspace>("stop", research::stop)});
  commands.push_back({"status", "Sum the campaign up", std::make_unique<OnWorkspace>("status", research::status)});
  commands.push_back({"report", "Write report.html", std::make_unique<Report>()});
  return commands;
}

}  // namespace scoria::cli
