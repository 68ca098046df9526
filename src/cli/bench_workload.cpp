#include "cli/bench_workload.h"

#include "base/console.h"
#include "cli/common.h"
#include "fleet/ranks.h"
#include "interop/milabench/lines.h"
#include "tasks/synthetic/commands.h"
#include "train/agreement.h"

namespace scoria::cli {
namespace {

class Workload final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    flags.required("workload", options_.name, "A stock workload, such as resnet, or a .cpp file");
    flags.choice("--size", options_.size, {"auto", "tiny", "full"}, "auto is tiny on a CPU, and full on a GPU");
    flags.option("--device", device_, "auto (the best GPU, or the CPU if there is none), cpu, hip:N or cuda:N");
    declare_threads(flags, threads_);
    flags.choice("--precision", options_.precision, {"auto", "fp32", "tf32", "bf16", "fp16", "tf32-fp16", "fp8"},
                 "Of matrix products; fp16 scales the loss");
    flags.flag("--native", options_.needs_native_precision, "Skip it if the device has no instructions for that");
    flags.option("--batch-size", options_.batch, "For each device; it shrinks until the plan fits");
    flags.option("--set", options_.sets, "NAME=VALUE... for the workload's hyperparameters");
    flags.option("--seed", options_.seed, "For the weights and the inputs");
    flags.option("--ngpu", ranks_, "Start this many ranks here, each with a batch of its own");
    flags.flag("--shard", options_.shards, "The ranks also share out the parameters and the optimizer's state");
    flags.flag("--recompute", options_.recomputes, "Run each block again in the backward pass, to save memory");
    flags.option("--observations", duration_.observations, "The steps to time");
    flags.option("--warmup", duration_.warmup, "The steps before those");
    flags.duration("--seconds", duration_.seconds, "Stop once the steps have taken this long, and one has been timed");
    flags.flag("--trace", options_.traces, "Print the time of each kernel");
    flags.option("--out", options_.out, "A folder for events.jsonl and for TensorBoard's files");
    flags.flag("--describe", describes_, "Print the parameters, inputs and hyperparameters as JSON, and run nothing");
    flags.option("--plan", target_, "Plan for cpu or a GPU such as gfx942, and run nothing");
    flags.option("--memory", gigabytes_, "With --plan, a device's GB (default: those of a typical card)");
    flags.option("--emit", emit_, "With --plan, a folder for the kernels");
    flags.option("--bundle", bundle_, "With --plan, only add the untuned kernels to this bundle; see plan --bundle");
    flags.option("--evaluate", files_.results, "Write one forward pass's results to this safetensors file");
    flags.option("--weights", files_.weights, "With --evaluate, a safetensors file or folder");
    flags.option("--inputs", files_.inputs, "With --evaluate, a safetensors file in place of random inputs");
    flags.overwrite();
    flags.example("bench workload resnet --set depth=152 --precision bf16 --observations 20");
  }

  void take_words(std::vector<std::string>& words) override { words_ = words; }

  void check_flags() const {
    check_range("--ngpu", ranks_, 1, 1024);
    check_range("--batch-size", options_.batch, 1, 1 << 24);
    check_range("--observations", duration_.observations, 1, 1 << 30);
    check_range("--warmup", duration_.warmup, 0, 1 << 30);
    check_range("--seed", options_.seed, 0, INT32_MAX);
    const bool is_sensible = !gigabytes_ || (*gigabytes_ > 0 && *gigabytes_ < 1e6);
    if (!is_sensible) refuse("--memory must be between 0 and 1,000,000 GB");
    const bool plans = !target_.empty(), evaluates = !files_.results.empty();
    if (describes_ ? plans || evaluates : plans && evaluates) refuse("choose one of --describe, --plan and --evaluate");
    if (!plans && (gigabytes_ || !(emit_ + bundle_).empty())) refuse("--memory, --emit and --bundle go with --plan");
    if (!evaluates && !(files_.weights + files_.inputs).empty()) refuse("--weights and --inputs go with --evaluate");
    if (evaluates && ranks_.value_or(1) > 1) refuse("--evaluate runs on one device; leave out --ngpu");
    if (options_.name == "collectives" && !measures()) refuse("collectives has no model to describe, plan or evaluate");
  }

  bool measures() const { return !describes_ && target_.empty() && files_.results.empty(); }

  ExitStatus run() override {
    check_flags();
    options_.ranks = static_cast<int>(ranks_.value_or(1));
    if (!measures()) return ReportingCommand::run();
    if (options_.ranks > 1 && !is_launched_rank()) return run_local_ranks({options_.ranks, device_, words_});
    check_launched_ranks(ranks_);
    options_.ranks = World::current().size();
    const Silence of_others(!is_first_rank());
    const std::unique_ptr<Device> device = open_rank_device(device_, checked_threads(threads_));
    (options_.name == "collectives" ? synthetic::measure_collectives : synthetic::measure_workload)(
        options_, duration_, *device, milabench::print_lines);
    return ExitStatus::passed;
  }

  Outcome produce() override {
    const PlanningTarget chosen(target_, {.device = device_, .threads = threads_});
    if (describes_) return synthetic::describe_workload(options_, chosen.target);
    if (target_.empty()) return synthetic::evaluate_workload(options_, files_, *chosen.device);
    if (!bundle_.empty()) {
      synthetic::bundle_workload(options_, chosen.target, bundle_);
      return {};
    }
    const int64_t bytes = gigabytes_ ? static_cast<int64_t>(*gigabytes_ * 0x1p30) : chosen.bytes;
    return synthetic::plan_workload(options_, chosen.target, bytes, emit_);
  }

  synthetic::WorkloadOptions options_;
  synthetic::Duration duration_;
  synthetic::EvaluationFiles files_;
  std::string device_ = "auto", target_, emit_, bundle_;
  std::optional<int64_t> threads_, ranks_;
  std::optional<double> gigabytes_;
  bool describes_ = false;
  std::vector<std::string> words_;
};

}  // namespace

void add_workload_commands(std::vector<CommandEntry>& commands) {
  commands.push_back({"workload", "Time, describe or plan one workload", std::make_unique<Workload>()});
}

}  // namespace scoria::cli
