#include "cli/job_flags.h"
#include "engine/device/world.h"
#include "fleet/ranks.h"
#include "pretrain/commands.h"
#include "train/trainer.h"

namespace scoria {
namespace {

class Train final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    declare_run_request(flags, options_.request);
    device_.declare(flags);
    job_.declare(flags, "Start this many ranks here, each on a GPU of its own or else on the CPU");
    flags.option("--out", options_.out, "The run's folder (default: a new one under ./runs)");
    flags.flag("--resume", options_.resume, "Continue the run in --out, or the latest under ./runs");
    flags.option("--stop-after", options_.stop_after, "Save and stop once the run has this many steps");
    flags.option("--checkpoint-every", options_.checkpoint_seconds, "Seconds between checkpoints (default: 60)");
    flags.flag("--trace", options_.trace, "Print the time of each kernel, and write trace.json for Chrome or Perfetto");
    flags.option("--save-gradients", options_.gradients_file,
                 "Write the first step's gradients to this safetensors file, or a job's to this folder");
    declare_held_out(flags, held_out_);
    flags.flag("--audit", options_.audits, "Refuse a model that sees later tokens or learns while it is evaluated");
    flags.overwrite();
    flags.encoding();
    flags.example("train my.cpp --data corpus --time-budget 300 --set depth=6 --out run");
    flags.example("train my.cpp --ngpu 8 --parallelism.tensor_parallel_degree 2");
    flags.example("train llama3_8b.toml --ngpu 8 --training.dataset_path c4/");
  }

  void take_words(std::vector<std::string>& words) override {
    words_ = words;
    job_.take_overrides(words);
  }

  ExitStatus run() override {
    const int ranks = job_.ranks().value_or(1);
    if (ranks == 1 || is_launched_rank() || estimates_memory()) return ReportingCommand::run();
    // What can be refused is refused before any rank starts, and the text is prepared only once.
    if (job_.is_given(options_.request)) {
      pretrain::Job job = open_job(ranks);
      const pretrain::Dataset data(job);
    } else {
      job_.distribution(ranks);
    }
    return run_local_ranks({ranks, device_.device, words_});
  }

  Outcome produce() override {
    return produce_as_rank(job_.ranks(), [&] { return job_.is_given(options_.request) ? run_job() : run_recipe(); });
  }

  std::unique_ptr<Device> open_own_device() const {
    return open_rank_device(device_.device, checked_threads(device_.threads));
  }
  bool estimates_memory() const {
    return job_.is_given(options_.request) && open_job(job_.ranks()).config.flag("memory_estimation.enable");
  }

  pretrain::Job open_job(std::optional<int> ranks) const {
    for (const auto& [is_set, flag, instead] :
         {std::tuple{options_.resume, "--resume", "--checkpoint.enable"},
          {options_.stop_after.has_value(), "--stop-after", "--training.steps"},
          {options_.checkpoint_seconds != TrainOptions().checkpoint_seconds, "--checkpoint-every",
           "--checkpoint.interval"},
          {options_.trace, "--trace", "--profiling.enable_profiling"},
          {options_.audits || held_out_ != "all", "--audit or --held-out", "--validation.enable"}})
      refuse_for_job(is_set, flag, instead);
    return {job_.config(options_.request, options_.out), ranks};
  }

  Outcome run_job() {
    pretrain::Job job = open_job(job_.ranks().value_or(World::current().size()));
    if (job.config.flag("memory_estimation.enable")) {
      const std::unique_ptr<Device> device = open_own_device();
      return pretrain::plan_job(job, device_.precision, device->target(),
                                {static_cast<int64_t>(device->available_bytes())}, {});
    }
    const pretrain::Dataset data(job);
    return pretrain::train_job(job, data, {device_.precision, options_.gradients_file}, *open_own_device());
  }

  Outcome run_recipe() {
    options_.held_out = part_named(held_out_);
    options_.request.precision = device_.precision;
    options_.distribution = job_.distribution(World::current().size());
    const pretrain::JobConfig keys = job_.keys();
    options_.request.float8 = pretrain::float8_of(keys);
    if (keys.flag("metrics.enable_tensorboard")) options_.tensorboard_folder = keys.text("metrics.save_tb_folder");
    return train(options_, *open_own_device());
  }

  TrainOptions options_;
  std::string held_out_ = "all";
  DeviceFlags device_;
  JobFlags job_;
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<CliCommand> train_command() { return std::make_unique<Train>(); }

}  // namespace scoria
