#include "base/console.h"
#include "base/host.h"
#include "cli/job_flags.h"
#include "data/corpus.h"
#include "engine/compiler/kernel_cache.h"
#include "engine/device/gpu/gpu_device.h"
#include "interop/torchtitan/commands.h"
#include "tasks/text/sampling.h"
#include "tasks/text/sizing.h"
#include "tools/doctor/probe.h"
#include "tools/doctor/self_test.h"
#include "train/bundle.h"

namespace scoria::cli {
namespace {

class PlanCommand final : public ReportingCommand {
  void declare_own(Flags& flags) override {
    declare_run_request(flags, request_);
    device_.declare(flags, {"fp16", "int16"});
    job_.declare(flags, "Ranks to plan for (default: one, or as few as the degrees allow)");
    flags.option("--target", target_,
                 "cpu, or a GPU such as gfx1201 or sm_90, which need not be present (default: that of --device)");
    flags.option("--vocab-size", vocab_, "Where there is no --data (default: 8192)");
    flags.option("--emit", emit_, "A folder for the graphs, the launches, and the kernels as source and compiled");
    flags.flag("--fill-cache", fills_cache_, "Compile all that this run and doctor can need on that target");
    flags.option("--bundle", bundle_,
                 "A folder for those kernels and the program, to take to a machine with no compiler");
    flags.overwrite();
    flags.example("plan my.cpp --target gfx1201 --batch-size 16");
  }

  void take_words(std::vector<std::string>& words) override { job_.take_overrides(words); }

  Outcome produce() override {
    check_range("--vocab-size", vocab_, 1, 1 << 24);
    const PlanningTarget chosen(target_, device_);
    const Target& target = chosen.target;
    const bool compiles_all = fills_cache_ || !bundle_.empty();
    if (job_.is_given(request_)) {
      const torchtitan::Job job(job_.config(request_, ""), job_.ranks());
      for (const std::string& remark : job.remarks) note("{}", remark);
      if (compiles_all) {
        if (job.mesh().size() > 1) refuse("--fill-cache and --bundle take a job of one rank");
        compile_all({job.plan(job.record(job.settings(device_.precision, target, /*bos=*/0)), 0, target).plan}, target);
      }
      return torchtitan::plan_job(job, device_.precision, target, chosen.bytes, emit_);
    }
    request_.precision = device_.precision;
    RunSpec spec = job_.spec(job_.ranks());
    request_.float8 = spec.distribution.float8;
    request_.adapters = job_.adapters();
    text::RunSettings settings = text::choose_settings(request_, target);
    text::note_small_defaults(settings, request_);
    settings.vocab = request_.data.empty() ? vocab_ : Corpus(request_.data).tokenizer().vocab_size();
    const BuiltRecipe recipe(kTextModel, request_.recipe_name());
    text::adopt_step_size(recipe, settings, request_);
    const PlannedRun run = text::plan_run(recipe, settings, spec, spec.distribution.mesh().stage_size() - 1, target,
                                          {.bytes = chosen.bytes, .may_shrink_batch = !request_.batch_size});
    if (compiles_all) {
      const Program sampling = text::record_sampling(recipe, settings, text::sampling_sizes(settings.seq_len));
      compile_all({run.plan, compile(sampling, target, text::sampling_functions(sampling)),
                   compile(text::record(recipe, settings, text::Use::scoring), target, {"export"})},
                  target);
    }
    return text::describe_run(run, settings, target, chosen.bytes, emit_).outcome();
  }

  void compile_all(const std::vector<Plan>& plans, const Target& target) const {
    std::vector<KernelSource> kernels = self_test_kernels(target);
    std::ranges::move(probe_kernels(target), std::back_inserter(kernels));
    for (const Plan& plan : plans) std::ranges::move(gpu::kernels_to_run(plan, target), std::back_inserter(kernels));
    if (bundle_.empty())
      return note("compiled {} kernels into the cache", find_or_compile(kernels, target, usable_cpus()).compiled);
    write_bundle(bundle_, kernels, target);
  }

  text::RunRequest request_;
  DeviceFlags device_;
  JobFlags job_;
  std::string target_, emit_, bundle_;
  int64_t vocab_ = 8192;
  bool fills_cache_ = false;
};

}  // namespace

std::unique_ptr<CliCommand> plan_command() { return std::make_unique<PlanCommand>(); }

}  // namespace scoria::cli
