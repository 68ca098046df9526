#include <cfloat>
#include <cmath>

#include "base/console.h"
#include "base/hash.h"
#include "base/outputs.h"
#include "base/text.h"
#include "interop/torchtitan/commands.h"
#include "interop/torchtitan/metrics.h"
#include "interop/torchtitan/step_folders.h"
#include "tasks/text/initial_weights.h"
#include "tasks/text/report.h"
#include "tasks/text/run_folder.h"
#include "tasks/text/sizing.h"
#include "train/agreement.h"

namespace scoria::torchtitan {
namespace {

namespace fs = std::filesystem;

// What a device has, before the plan takes its part.
struct MemoryBefore {
  explicit MemoryBefore(const Device& device)
      : available(static_cast<int64_t>(device.available_bytes())),
        resident(static_cast<int64_t>(private_resident_bytes())) {}
  int64_t available, resident;
};

// As checkpoint.exclude_from_loading names them.
std::string group_of(const StateInfo& state) {
  if (state.name.starts_with("lr_scheduler.")) return "lr_scheduler";
  const bool is_of_optimizer =
      state.parameter != kNoState || state.name.starts_with("optimizer.") || state.name.starts_with(kLossScale);
  return is_of_optimizer && !is_parameter(state) ? "optimizer" : "model";
}

// A frozen matrix has two of the three products.
double flops_per_token(const Job& job, const Program& program) {
  const double spared = job.adapters.rank > 0 ? 1.0 / 3 : 0;
  if (job.recipe || job.model.is_mixture() || job.model.family == Family::gpt2)
    return text::flops_per_token(program) * (1 - spared);
  return job.model.flops_per_token(job.batch("training").length) - spared * job.model.flops_per_token(0);
}

int64_t count_adapted(const Program& program) {
  int64_t count = 0;
  for (const StateInfo& state : program.state)
    count += is_parameter(state) && is_adapter(state.name) ? product(state.shape) : 0;
  return count;
}

class JobTask final : Task {
 public:
  JobTask(const Job& job, const Dataset& data, text::RunSettings settings, Trainer& trainer, MemoryBefore before)
      : job_(job),
        config_(job.config),
        data_(data),
        settings_(std::move(settings)),
        trainer_(trainer),
        before_(before),
        share_(row_share(trainer.layout(), World::current().rank())),
        rows_(data.feeder(job, "training", share_)),
        validates_every_(config_.flag("validation.enable") ? config_.integer("validation.freq") : 0),
        progress_{.corpus = data.digest(), .data_rule = data.rule()} {}

  Outcome run() {
    note("{}: {} parameters, {} tokens a step, in {} on {}; {}", config_.text("job.description"),
         with_commas(count_parameters(trainer_.program())), with_commas(settings_.total_batch_size),
         settings_.precision, trainer_.device().description(), description_of(job_.mesh()));
    if (job_.adapters.rank > 0) note("LoRA trains {} of them", with_commas(count_adapted(trainer_.program())));
    trainer_.open_outputs([](const std::string& name) { return name.starts_with(kStepPrefix); });
    restore(start_ = start_of(job_));
    trainer_.continue_from(first_step_ = progress_.step);
    trainer_.begin({{"total_batch_size", settings_.total_batch_size},
                    {"hyperparameters", text::hyperparameters_of(trainer_.program())}});
    if (config_.flag("checkpoint.create_seed_checkpoint")) {
      if (job_.saves()) trainer_.save(snapshot(/*is_last=*/true));
      return conclude("passed", "");
    }
    const Trainer::Ending ending = trainer_.run_steps(*this);
    trainer_.save_inspected(Path(config_.text("job.dump_folder")) / "inspected.safetensors");
    if (ending != Trainer::Ending::diverged) trainer_.save_if_new(*this, ending == Trainer::Ending::done);
    if (!trainer_.fault().empty()) {
      const std::string found = trainer_.find_non_finite(*this);
      return conclude("failed", trainer_.fault() + (found.empty() ? "; lower optimizer.lr" : "\n" + found));
    }
    if (ending == Trainer::Ending::done) return conclude("passed", "");
    const char* remedy = !job_.saves() ? "--checkpoint.enable would have saved it"
                         : config_.flag("checkpoint.enable")
                             ? "the same command continues the job"
                             : "the same command with --checkpoint.enable continues the job";
    return conclude("stopped", fmt::format("stopped after step {}; {}", progress_.step, remedy));
  }

 private:
  void restore(const Start& start) {
    progress_.initial = start.initial;
    if (start.weights.empty()) return trainer_.initialize();
    const bool has_our_names = job_.takes_flavor && (!job_.recipe || is_model_folder(start.folder()));
    if (job_.takes_flavor) require_same_architecture(job_.model, start);
    const Adapters earlier = adapters_to_merge(job_, start);
    const StoredTensors tensors = has_our_names ? open_weights(job_.model, start.weights, earlier)
                                                : merged([&] { return StoredTensors(start.weights); }, earlier);
    require_fit(start);
    const auto is_wanted = [&](const std::string& group) { return start.loads(config_, group); };
    const std::optional<SavedProgress>& saved = start.saved;
    const bool has_optimizer = saved && !saved->is_model_only;
    const std::vector<std::string> names = tensors.names();
    trainer_.initialize(is_wanted("model") ? &tensors : nullptr);
    // Weights from elsewhere may come without running statistics, and a run in fp16 may go on from one that was not.
    trainer_.load(tensors, [&](const StateInfo& state) {
      if (state.kind != StateKind::saved || !is_wanted(group_of(state))) return false;
      return group_of(state) == "model" || state.name.starts_with(kLossScale)
                 ? std::ranges::binary_search(names, state.name)
                 : has_optimizer;
    });
    for (const auto& [name, slot] : trainer_.session().plan().state) {
      if (has_optimizer || name != "lr_scheduler.step" || !is_wanted("lr_scheduler")) continue;
      const auto step = static_cast<int32_t>(saved->step);
      trainer_.session().write(slot, &step, sizeof step);
    }
    if (is_wanted("train_state")) {
      progress_.step = saved->step;
      progress_.losses = saved->losses;
      progress_.grad_norms = saved->grad_norms;
      if (start.is_resumed) continued_ = saved->step;
    }
    if (is_wanted("dataloader") && saved->data_position > 0 && saved->corpus != progress_.corpus)
      refuse(
          "{}: it was trained on other text, in another order or mix, or with other tokenizer files; to go on from the "
          "start of this one, add "
          "--checkpoint.exclude_from_loading dataloader",
          start.weights.string());
    if (is_wanted("dataloader")) progress_.data_position = saved->data_position;
    note("loaded {}", start.weights.string());
    const bool model_only = !start.is_resumed && config_.flag("checkpoint.initial_load_model_only");
    if (!model_only && !has_optimizer && progress_.step < settings_.steps && is_first_rank())
      warn("{} holds only the model, so the optimizer starts afresh", start.weights.string());
  }

  void rewind(const Path& checkpoint, int64_t step) override {
    const auto reached = progress_;
    progress_.data_position = checkpoint.empty() ? 0 : positions_.at(step);
    checkpoint.empty() ? restore(start_) : trainer_.load(StoredTensors(checkpoint), is_saved);
    const int64_t position = progress_.data_position;
    (progress_ = reached).data_position = position;
  }

  void require_fit(const Start& start) const {
    if (start.is_resumed) require_same_recipe(job_, settings_, start);
    if (job_.recipe && !is_model_folder(start.folder()) && !start.is_resumed) {
      const Adapters merged = adapters_to_merge(job_, start);
      text::require_fit_to_start_from(start.weights, trainer_.program(), data_.tokenizer(),
                                      merged.rank > 0 ? merged : job_.adapters);
    }
    require_same_tokens(data_.tokenizer(), start);
  }

  bool feed(int32_t micro_step) override {
    progress_.data_position =
        rows_->feed(progress_.data_position, micro_step, trainer_, trainer_.in_phase("micro_step"));
    return true;
  }

  std::string count(const Step& step, Json& event) override {
    // Under a loss scale, a step whose gradients overflow is only skipped.
    const double grad_norm = step.reported.value("grad_norm", 0.0);
    if (!std::isfinite(step.loss) || (!std::isfinite(grad_norm) && !step.reported.contains(kLossScale)))
      return fmt::format("FAIL: at step {} the loss is {} and the gradient's norm {}", progress_.step + 1, step.loss,
                         grad_norm);
    ++progress_.step;
    progress_.losses.push_back(step.loss);
    if (step.reported.contains("grad_norm"))
      progress_.grad_norms.push_back(std::isfinite(grad_norm) ? grad_norm : FLT_MAX);
    // The first step, which pays for warming up, counts only if it is the only one.
    if (progress_.step == first_step_ + 2) seconds_ = 0;
    seconds_ += step.seconds;
    event["tokens_per_second"] = static_cast<double>(settings_.total_batch_size) / step.seconds;
    return "";
  }

  void end_step() override {
    if (validates_every_ == 0 || (progress_.step != 1 && progress_.step % validates_every_ != 0)) return;
    const Stopwatch watch;
    const auto [loss, tokens] =
        data_.feeder(job_, "validation", share_)->score(trainer_, config_.integer("validation.steps"));
    validation_losses_.push_back(loss);
    trainer_.events().emit("validation", {{"step", progress_.step},
                                          {"loss", loss},
                                          {"tokens_per_second", static_cast<double>(tokens) / watch.seconds()}});
  }

  Snapshot snapshot(bool is_last) override {
    const int64_t step = progress_.step;
    positions_[step] = progress_.data_position;
    const bool is_model_only = is_last && step > 0 && job_.drops_optimizer_at_end();
    const DType dtype = dtype_to_export(config_.text(is_model_only ? "checkpoint.export_dtype" : "training.dtype"));
    Json record = json_of(progress_, is_model_only);
    if (job_.adapters.rank > 0 && !(is_model_only && config_.flag("checkpoint.last_save_in_hf")))
      record["adapters"] = job_.adapters;
    if (job_.recipe) {
      record.update(text::json_of({settings_, {}, data_.tokenizer().stored()}));
      record.erase("progress");
    }
    return {
        .name = step_folder("", step),
        .record = record,
        .parts = {{"rank",
                   [=](const StateInfo& state) {
                     return is_saved(state) && (!is_model_only || group_of(state) == "model");
                   }}},
        .float_type = is_model_only ? std::optional(dtype) : std::nullopt,
        .complete = [=, this](const Path& partial, Json& stored) { describe(partial, dtype, is_model_only, stored); },
        .publish =
            [=, this](const Path& checkpoint) {
              publish_step(checkpoint.parent_path(), step, std::exchange(continued_, step));
              if (const int64_t kept = job_.kept_checkpoints(); kept > 0)
                prune_steps(checkpoint.parent_path(), step, kept);
            }};
  }

  // Adds what transformers reads. A recipe may be any network, so it gets no config.json.
  void describe(const Path& partial, DType dtype, bool is_model_only, Json& record) const {
    if (is_model_only && config_.flag("checkpoint.last_save_in_hf")) {
      const std::vector<Path> shards = model_files_in(partial);
      write_weights(merged([&] { return StoredTensors(partial); }, job_.adapters), dtype, partial);
      for (const Path& file : shards) fs::remove(file);
    }
    for (const Path& file : job_.recipe
                                ? data_.tokenizer().export_to(partial)
                                : write_description(job_.model, data_.tokenizer(), data_.settings(), dtype, partial))
      record["files"][file.filename().string()] = digest(read_file(file));
  }

  // What the system saw this rank take, to set beside what was planned.
  int64_t measured_bytes() const {
    return trainer_.device().target().gpu
               ? before_.available - static_cast<int64_t>(trainer_.device().available_bytes())
               : static_cast<int64_t>(private_resident_bytes()) - before_.resident;
  }

  Outcome conclude(const char* status, std::string error) {
    trainer_.commit();
    const bool has_lost_output = on_any_rank(trainer_.events().write_error().has_value());
    const int64_t timed_steps = std::max<int64_t>(progress_.step - first_step_ - 1, 1);
    const double rate = seconds_ > 0 ? static_cast<double>(settings_.total_batch_size * timed_steps) / seconds_ : 0;
    Json result =
        trainer_.conclude(error.empty() && has_lost_output ? "failed" : status,
                          {{"validation_losses", validation_losses_},
                           {"tokens_per_second", rate},
                           {"first_step", first_step_ + 1},
                           {"measured_memory_mb", static_cast<double>(most_of_ranks(measured_bytes())) * 0x1p-20}});
    result.update({{"losses", progress_.losses}, {"grad_norms", progress_.grad_norms}});
    const std::string line = progress_.step == first_step_
                                 ? fmt::format("nothing to train: the job is at step {}\n", progress_.step)
                                 : fmt::format("trained to step {}: loss {:.4f}, {} tokens/s on {}{}\n", progress_.step,
                                               progress_.losses.back(), with_commas(std::llround(rate)),
                                               count_of(World::current().size(), "rank"),
                                               result["float8"] == "emulated" ? "; float8 was emulated" : "");
    const bool has_passed = result["status"] == "passed";
    return trainer_.outcome(has_passed ? line : "", result, std::move(error));
  }

  const Job& job_;
  const JobConfig& config_;
  const Dataset& data_;
  text::RunSettings settings_;
  Trainer& trainer_;
  MemoryBefore before_;
  Start start_;
  std::map<int64_t, int64_t> positions_;  // In the data, at each step that was saved.
  RowShare share_;
  std::unique_ptr<text::RowFeeder> rows_;
  int64_t validates_every_;
  JobProgress progress_;
  std::vector<double> validation_losses_;
  int64_t first_step_ = 0;
  int64_t continued_ = -1;  // The step that training goes on from, if one of the folder's checkpoints leads to it.
  double seconds_ = 0;
};

void save_config(const Job& job) {
  constexpr const char* kRole = "job's config";
  const Path file = job.folder("job.save_config_file");
  on_first_rank([&] {
    require_replaceable(file, kRole);
    make_directories(std::filesystem::absolute(file).parent_path());
    write_file(file, job.config.as_json());
    remember_output(file, kRole);
  });
}

}  // namespace

Outcome train_job(const Job& job, const Dataset& data, const std::string& precision, Device& device) {
  World::current().set_timeout(job.spec.timeouts.between_steps);
  if (job.config.flag("job.print_config")) note("{}", job.config.description());
  if (!job.config.text("job.save_config_file").empty()) save_config(job);
  for (const std::string& remark : job.remarks) note("{}", remark);
  const text::RunSettings settings = job.settings(precision, device.target(), data.document_token());
  if (precision == "auto" && settings.precision == "fp32" &&
      job.config.text("training.mixed_precision_param") == "bfloat16")
    note("this processor has no bf16 products, so the job runs in fp32; --precision bf16 overrides that");
  PlannedRun planned = job.plan(job.record(settings), World::current().rank(), device.target());
  const MemoryBefore before(device);
  // No rank takes its memory before all have looked at what there is.
  World::current().barrier();
  // torchtitan's figures are against the published bf16 peak, in any precision.
  const std::optional<gpu::Architecture> gpu = device.target().gpu;
  const RankFigures figures{job.mesh().size(),
                            static_cast<double>(settings.total_batch_size),
                            flops_per_token(job, planned.program),
                            gpu && gpu->card ? gpu->card->bf16_flops : device.peak_flops(settings.dtype()),
                            device_bytes(planned.plan),
                            before.available};
  Trainer trainer(job.spec, std::move(planned), device, metrics_view(figures, job.config.integer("metrics.log_freq")));
  return JobTask(job, data, settings, trainer, before).run();
}

Outcome plan_job(const Job& job, const std::string& precision, const Target& target, int64_t bytes, const Path& emit) {
  const text::RunSettings settings = job.settings(precision, target, /*bos=*/0);
  const PlannedRun run = job.plan(job.record(settings), job.mesh().stage_size() - 1, target);
  PlanReport shown = text::describe_run(run, settings, target, bytes, emit);
  shown.fields["flops_per_token"] = flops_per_token(job, run.program);
  return shown.outcome();
}

}  // namespace scoria::torchtitan
