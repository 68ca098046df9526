#include "cli/job_flags.h"
#include "engine/device/world.h"
#include "fleet/ranks.h"
#include "interop/torchtitan/commands.h"
#include "tasks/text/training.h"

namespace scoria::cli {
namespace {

class Train final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    declare_run_request(flags, options_.request);
    device_.declare(flags, {"fp16", "int16"});
    job_.declare(flags, "Start this many ranks here, each on a GPU of its own or else on the CPU");
    flags.option("--out", options_.out, "The run's folder (default: a new one under ./runs)");
    flags.flag("--resume", options_.resume, "Continue the run in --out, or the latest under ./runs");
    flags.option("--stop-after", stop_after_, "Save and stop once the run has this many steps");
    flags.option("--checkpoint-every", checkpoint_seconds_, "Seconds between checkpoints (default: 60)");
    flags.flag("--trace", traces_, "Print the time of each kernel, and write trace.json for Chrome or Perfetto");
    flags.option("--save-gradients", gradients_,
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
      torchtitan::Job job = open_job(ranks);
      const torchtitan::Dataset data(job);
    } else {
      job_.spec(ranks, /*remarks=*/false);
    }
    return run_local_ranks({ranks, device_.device, words_});
  }

  Outcome produce() override {
    return produce_as_rank(job_.ranks(), [&] { return job_.is_given(options_.request) ? run_job() : run_recipe(); });
  }

  bool estimates_memory() const {
    return job_.is_given(options_.request) && open_job(job_.ranks()).config.flag("memory_estimation.enable");
  }

  torchtitan::Job open_job(std::optional<int> ranks) const {
    for (const auto& [is_set, flag, instead] :
         {std::tuple{options_.resume, "--resume", "--checkpoint.enable"},
          {stop_after_.has_value(), "--stop-after", "--training.steps"},
          {checkpoint_seconds_.has_value(), "--checkpoint-every", "--checkpoint.interval"},
          {traces_, "--trace", "--profiling.enable_profiling"},
          {options_.audits || held_out_ != "all", "--audit or --held-out", "--validation.enable"}})
      refuse_for_job(is_set, flag, instead);
    return {job_.config(options_.request, options_.out), ranks};
  }

  Outcome run_job() {
    torchtitan::Job job = open_job(job_.ranks().value_or(World::current().size()));
    if (job.config.flag("memory_estimation.enable")) {
      const std::unique_ptr<Device> device = device_.open_for_rank();
      return torchtitan::plan_job(job, device_.precision, device->target(),
                                  static_cast<int64_t>(device->available_bytes()), {});
    }
    job.spec.sinks.gradients = gradients_;
    const torchtitan::Dataset data(job);
    return torchtitan::train_job(job, data, device_.precision, *device_.open_for_rank());
  }

  Outcome run_recipe() {
    options_.held_out = part_named(held_out_);
    options_.request.precision = device_.precision;
    check_range("--stop-after", stop_after_, 0, INT32_MAX);
    RunSpec& spec = options_.spec = job_.spec(World::current().size());
    options_.request.float8 = spec.distribution.float8;
    options_.request.adapters = job_.adapters();
    spec.budget.stop_after = stop_after_;
    spec.saving.every_seconds = checkpoint_seconds_.value_or(60);
    if (!(spec.saving.every_seconds >= 0)) refuse("--checkpoint-every must be a number of seconds, 0 or more");
    spec.sinks.trace_every = traces_ ? 1 : 0;
    spec.sinks.gradients = gradients_;
    return text::train(options_, *device_.open_for_rank());
  }

  text::TrainOptions options_;
  std::optional<int64_t> stop_after_;
  std::optional<double> checkpoint_seconds_;
  bool traces_ = false;
  std::string gradients_;
  std::string held_out_ = "all";
  DeviceFlags device_;
  JobFlags job_;
  std::vector<std::string> words_;
};

}  // namespace

std::unique_ptr<CliCommand> train_command() { return std::make_unique<Train>(); }

}  // namespace scoria::cli
