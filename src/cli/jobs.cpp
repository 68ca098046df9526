#include "cli/common.h"
#include "tools/jobs/commands.h"

namespace scoria::cli {
namespace {

constexpr int64_t kMostSlots = 4096;

void declare_slots(Flags& flags, jobs::SlotOptions& options, const std::string& help) {
  flags.option("--slots", options.slots, help);
  flags.choice("--device", options.device, {"auto", "cpu"}, "cpu shares out cores, even where there are GPUs");
}

void declare_list(Flags& flags, jobs::ListOptions& options) {
  flags.required("file", options.source, "A jobs file, or a CTest build folder");
  flags.option("--times", options.times,
               "PyTorch's test-times.json, {name: seconds}, or a run's folder (default: the history)");
  flags.option("--times-key", options.times_key, "The JOB/CONFIG of test-times.json to use (default: default/default)");
  flags.duration("--time-limit", options.time_limit, "Warn if a shard is expected to take longer, as in 4h");
}

class Run final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    declare_list(flags, options_);
    declare_slots(flags, options_,
                  "The most GPUs to use at once, or the sets of cores (default: all GPUs, or one set a core)");
    flags.option("--shard", options_.shard, "I/N runs part I of N. Give every machine the same --times and --slots");
    flags.option("--baseline", options_.baseline,
                 "The folder of a run on the trunk; a job that fails as it did there is excused");
    flags.option("--retries", options_.retries, "For every job, in place of its own");
    flags.option("--out", options_.out,
                 "For logs and reports (default: a new folder under runs). An unfinished run there is resumed if its "
                 "code is unchanged");
    flags.flag("--resume", options_.resumes, "Without --out, go on with the last unfinished run of these jobs");
    flags.flag("--fresh", options_.is_fresh, "Do not resume");
    flags.overwrite();
    flags.example("jobs run jobs.toml --out results");
  }

  Outcome produce() override {
    check_range("--slots", options_.slots, 1, kMostSlots);
    check_range("--retries", options_.retries, 0, 4096);
    return jobs::run(options_);
  }

  jobs::RunOptions options_;
};

class ShardJobs final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    declare_list(flags, options_);
    declare_slots(flags, options_, "The lanes of each shard's machine (default: this machine's slots)");
    flags.option("--num-shards", shards_, "How many machines share the jobs");
    flags.option("--save-times", options_.save_times,
                 "Write the times used to this file, for --times on those machines");
    flags.overwrite();
    flags.example("jobs shard jobs.toml --num-shards 6");
  }

  Outcome produce() override {
    if (!shards_) refuse("--num-shards is required; see scoria jobs shard --help");
    check_range("--num-shards", shards_, 1, 4096);
    check_range("--slots", options_.slots, 1, kMostSlots);
    options_.shards = *shards_;
    return jobs::shard(options_);
  }

  jobs::ShardOptions options_;
  std::optional<int64_t> shards_;
};

class Exec final : public CliCommand {
  void declare(Flags& flags) override {
    flags.option("--gpus", options_.gpus, "How many to lease (default: 1)");
    flags.duration("--timeout", options_.timeout, "End the command after this long, as in 90, 30m or 4h");
    declare_slots(flags, options_, "Without GPUs, how many sets the cores make (default: one a core)");
    flags.rest("command", options_.arguments, "The program and its arguments, after --");
    flags.example("jobs exec --gpus 2 -- make test");
  }

  ExitStatus run() override {
    check_range("--gpus", options_.gpus, 0, kMostSlots);
    check_range("--slots", options_.slots, 1, kMostSlots);
    return static_cast<ExitStatus>(jobs::exec(options_));
  }

  jobs::ExecOptions options_;
};

class SlotsCommand final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    declare_slots(flags, options_, "Without GPUs, how many sets the cores make (default: one a core)");
    flags.option("--release", options_.release, "End a GPU's quarantine: its number, its name, or all");
    flags.option("--quarantine", options_.quarantine, "Keep jobs off a GPU");
    flags.option("--reason", options_.reason, "Why, for --quarantine");
    flags.example("jobs slots --release all");
  }

  Outcome produce() override {
    check_range("--slots", options_.slots, 1, kMostSlots);
    return jobs::slots(options_);
  }

  jobs::SlotsOptions options_;
};

}  // namespace

std::vector<CommandEntry> jobs_commands() {
  std::vector<CommandEntry> commands;
  commands.push_back({"run", "Run a jobs file or a CTest folder, each job on its own GPUs", std::make_unique<Run>()});
  commands.push_back({"shard", "Show how the jobs divide among machines", std::make_unique<ShardJobs>()});
  commands.push_back({"exec", "Lease GPUs for one command", std::make_unique<Exec>()});
  commands.push_back(
      {"slots", "List the slots with their labels, holders and container flags", std::make_unique<SlotsCommand>()});
  return commands;
}

}  // namespace scoria::cli
