#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/console.h"
#include "base/interrupts.h"
#include "base/outputs.h"
#include "base/text.h"
#include "pretrain/checkpoints.h"
#include "pretrain/commands.h"
#include "pretrain/metrics.h"
#include "train/agreement.h"
#include "train/checkpoint.h"
#include "train/language_model.h"
#include "train/loop.h"
#include "train/trace.h"

namespace scoria::pretrain {
namespace {

// What a device has, before the plan takes its part.
struct MemoryBefore {
  explicit MemoryBefore(const Device& device)
      : available(static_cast<int64_t>(device.available_bytes())),
        resident(static_cast<int64_t>(private_resident_bytes())) {}
  int64_t available, resident;
};

class JobTrainer final : TrainingLoop {
 public:
  JobTrainer(const Job& job, const Dataset& data, const JobOptions& options, Device& device, RunSettings settings,
             PlannedRun planned, MemoryBefore before)
      : TrainingLoop(std::move(planned), device, settings.seed, job.micro_steps),
        job_(job),
        config_(job.config),
        data_(data),
        options_(options),
        device_(device),
        settings_(std::move(settings)),
        before_(before),
        rows_(data.training(), job, "training", world_.rank()),
        metrics_(job, {peak_flops(), device_bytes(session_.plan()), before.available}, is_first_rank()),
        progress_{.corpus = data.digest(), .data_rule = data.rule()} {}

  Outcome run() {
    note("{}: {} parameters, {} tokens a step, in {} on {}; {}", config_.text("job.description"),
         with_commas(count_parameters(program_)), with_commas(settings_.total_batch_size), settings_.precision,
         device_.description(), description_of(job_.mesh()));
    if (job_.saves()) writer_.emplace(job_, data_, shards_);
    restore();
    first_step_ = saved_step_ = progress_.step;
    catch_interrupts();
    if (config_.flag("checkpoint.create_seed_checkpoint")) {
      save(/*is_last=*/true);
      return conclude("passed", "");
    }
    const Ending ending = run_steps();
    if (ending == Ending::diverged) return conclude("failed", divergence_);
    if (saved_step_ != progress_.step) save(ending == Ending::done);
    if (ending == Ending::done) return conclude("passed", "");
    const char* remedy = !writer_ ? "--checkpoint.enable would have saved it"
                         : config_.flag("checkpoint.enable")
                             ? "the same command continues the job"
                             : "the same command with --checkpoint.enable continues the job";
    return conclude("stopped", fmt::format("stopped after step {}; {}", progress_.step, remedy));
  }

 private:
  // torchtitan's figures are against the published bf16 peak, in any precision.
  double peak_flops() const {
    const std::optional<gpu::Architecture> gpu = device_.target().gpu;
    return gpu && gpu->card ? gpu->card->bf16_flops : device_.measured_flops(settings_.dtype());
  }

  void restore() {
    run_seeded("init");
    run_seeded("init_state");
    const Start start = start_of(job_);
    progress_.initial = start.initial;
    if (!start.weights.empty()) load(start);
    if (writer_ && start.is_resumed && start.loads(config_, "train_state")) writer_->continue_from(progress_.step);
  }

  void load(const Start& start) {
    const Path& checkpoint = start.weights;
    const std::optional<SavedProgress>& saved = start.saved;
    const StoredTensors tensors(checkpoint);
    require_same_architecture(job_.model, start);
    require_no_spare_weights(job_.model, tensors, checkpoint);
    require_same_tokens(data_.tokenizer(), start);
    const bool model_only = !start.is_resumed && config_.flag("checkpoint.initial_load_model_only");
    const auto is_wanted = [&](const std::string& group) { return start.loads(config_, group); };
    const bool has_optimizer = saved && !saved->is_model_only;
    for (const Slot& slot : slots_of(program_, session_, {StateKind::parameter})) {
      if (is_wanted("model")) tensors.load(slot, shards_, session_);
    }
    if (is_wanted("train_state")) {
      progress_.step = saved->step;
      progress_.losses = saved->losses;
      progress_.grad_norms = saved->grad_norms;
    }
    for (const Slot& slot : slots_of(program_, session_, {StateKind::saved})) {
      const bool is_of_schedule = slot.name.starts_with("lr_scheduler.");
      if (!is_wanted(is_of_schedule ? "lr_scheduler" : "optimizer")) continue;
      const auto step = static_cast<int32_t>(saved->step);
      if (has_optimizer) tensors.load(slot, shards_, session_);
      if (!has_optimizer && is_of_schedule) session_.write(slot, &step, sizeof step);
    }
    if (is_wanted("dataloader") && saved->data_position > 0 && saved->corpus != progress_.corpus)
      refuse(
          "{}: it was trained on other text, or with other tokenizer files; to go on from the start of this one, add "
          "--checkpoint.exclude_from_loading dataloader",
          checkpoint.string());
    if (is_wanted("dataloader")) progress_.data_position = saved->data_position;
    note("loaded {}", checkpoint.string());
    if (!model_only && !has_optimizer && progress_.step < settings_.steps && is_first_rank())
      warn("{} holds only the model, so the optimizer starts afresh", checkpoint.string());
  }

  int64_t steps_done() const override { return progress_.step; }
  double fraction_done() const override {
    return static_cast<double>(progress_.step) / static_cast<double>(settings_.steps);
  }

  bool begin_step() override {
    const bool is_traced = config_.flag("profiling.enable_profiling") &&
                           (progress_.step + 1) % config_.integer("profiling.profile_freq") == 0;
    timings_ = is_traced ? trace_.begin_step() : nullptr;
    return true;
  }

  bool feed(int32_t /*micro_step*/) override {
    rows_.feed(progress_.data_position, session_, "micro_step");
    progress_.data_position += rows_.rows() * rows_.row_tokens();
    return true;
  }

  bool end_step(const Step& step) override {
    const double grad_norm = step.reported.at("grad_norm");
    if (!std::isfinite(step.loss + grad_norm)) {
      divergence_ = fmt::format("FAIL: at step {} the loss is {} and the gradient's norm {}; lower optimizer.lr",
                                progress_.step + 1, step.loss, grad_norm);
      return false;
    }
    const int64_t done = ++progress_.step;
    progress_.losses.push_back(step.loss);
    progress_.grad_norms.push_back(grad_norm);
    metrics_.count_step(done, step.loss, grad_norm, step.reported.at("lr"), step.seconds);
    if (timings_ != nullptr) write_trace();
    // Loading, compiling and saving may keep a rank far longer than a step does.
    world_.set_timeout(config_.real("comm.init_timeout_seconds"));
    if (done == first_step_ + 1 && !options_.gradients_folder.empty()) save_gradients();
    if (config_.flag("validation.enable") && (done == 1 || done % config_.integer("validation.freq") == 0)) validate();
    if (writer_) writer_->commit(/*waits=*/false);
    const bool is_due = done % config_.integer("checkpoint.interval") == 0 ||
                        (done == 1 && config_.flag("checkpoint.enable_first_step_checkpoint"));
    if (done == settings_.steps) return true;
    if (is_due) save(/*is_last=*/false);
    if (saved_step_ == done) world_.barrier();
    world_.set_timeout(config_.real("comm.train_timeout_seconds"));
    return true;
  }

  void write_trace() {
    timings_ = nullptr;
    const Path folder = job_.folder("profiling.save_traces_folder") / fmt::format("iteration_{}", progress_.step);
    try {
      make_directories(folder);
      trace_.write(folder / fmt::format("rank{}_trace.json", world_.rank()));
    } catch (const Error& error) {
      warn("{}", error.what());
    }
  }

  // With all of the data, the last batch loops round to the start, and those targets do not count.
  void validate() {
    const Stopwatch watch;
    const TokenStream stream = data_.validation();
    RowFeeder rows(stream, job_, "validation", world_.rank());
    const int64_t steps = config_.integer("validation.steps"), length = rows.row_tokens() - 1;
    const int64_t in_last_row = std::max<int64_t>(stream.tokens() % rows.row_tokens() - 1, 0);
    const int64_t targets =
        steps > 0 ? steps * rows.rows() * length : stream.tokens() / rows.row_tokens() * length + in_last_row;
    std::vector<float> losses(rows.rows() * length);
    double total = 0;
    for (int64_t row = 0; row * length < targets; row += rows.rows()) {
      rows.feed(row * rows.row_tokens(), session_, "evaluate");
      run_seeded("evaluate");
      session_.get_output("evaluate", "losses", losses);
      total =
          std::accumulate(losses.begin(), losses.begin() + std::min(std::ssize(losses), targets - row * length), total);
    }
    const double loss = total / static_cast<double>(targets);
    validation_losses_.push_back(loss);
    metrics_.count_validation(progress_.step, loss, targets, watch.seconds());
  }

  void save_gradients() {
    std::vector<TensorSource> tensors = own_tensors(
        program_, shards_, session_, [](const StateInfo& state) { return state.name.starts_with(kAppliedPrefix); });
    for (TensorSource& tensor : tensors) tensor.name.erase(0, kAppliedPrefix.size());
    make_directories(options_.gradients_folder);
    write_shards(Path(options_.gradients_folder) / shard_file_name(), tensors, shards_);
  }

  void save(bool is_last) {
    if (!writer_) return;
    world_.set_timeout(config_.real("comm.init_timeout_seconds"));
    const bool is_model_only = is_last && progress_.step > 0 && job_.drops_optimizer_at_end();
    const auto is_kept = [&](const StateInfo& state) {
      return state.kind == StateKind::parameter || (state.kind == StateKind::saved && !is_model_only);
    };
    writer_->save({progress_, is_model_only}, own_tensors(program_, shards_, session_, is_kept), is_last);
    saved_step_ = progress_.step;
  }

  // What the system saw this rank take, to set beside what was planned.
  int64_t measured_bytes() const {
    return device_.target().gpu ? before_.available - static_cast<int64_t>(device_.available_bytes())
                                : static_cast<int64_t>(private_resident_bytes()) - before_.resident;
  }

  Outcome conclude(const char* status, std::string error) {
    if (writer_) writer_->commit(/*waits=*/true);
    if (error.empty() && writer_) error = writer_->error();
    const auto most_megabytes = [](int64_t bytes) { return static_cast<double>(-least_of_ranks(-bytes)) * 0x1p-20; };
    Json result{{"status", error.empty() || status != std::string("passed") ? status : "failed"},
                {"losses", progress_.losses},
                {"grad_norms", progress_.grad_norms},
                {"validation_losses", validation_losses_},
                {"tokens_per_second", metrics_.tokens_per_second()},
                {"world_size", world_.size()},
                {"first_step", first_step_ + 1},
                {"num_steps", progress_.step},
                {"parameters", count_parameters(program_)},
                {"device", device_.kind()},
                {"precision", settings_.precision}};
    result["float8"] = float8_on(layout_, device_.target());
    result["peak_memory_mb"] = most_megabytes(device_bytes(session_.plan()));
    result["measured_memory_mb"] = most_megabytes(measured_bytes());
    const std::string text =
        progress_.step == first_step_
            ? fmt::format("nothing to train: the job is at step {}\n", progress_.step)
            : fmt::format("trained to step {}: loss {:.4f}, {} tokens/s on {}{}\n", progress_.step,
                          progress_.losses.back(), with_commas(std::llround(metrics_.tokens_per_second())),
                          count_of(world_.size(), "rank"),
                          result["float8"] == "emulated" ? "; float8 was emulated" : "");
    return {error.empty() ? text : "", to_text(result), std::move(error)};
  }

  World& world_ = World::current();
  const Job& job_;
  const JobConfig& config_;
  const Dataset& data_;
  const JobOptions& options_;
  Device& device_;
  RunSettings settings_;
  MemoryBefore before_;
  RowFeeder rows_;
  Metrics metrics_;
  JobProgress progress_;
  std::optional<CheckpointWriter> writer_;
  Trace trace_;
  std::vector<double> validation_losses_;
  int64_t first_step_ = 0, saved_step_ = 0;
  std::string divergence_;
};

void save_config(const Job& job) {
  constexpr const char* kRole = "job's config";
  const Path file = job.folder("job.save_config_file");
  const std::string obstacle = of_first_rank(!is_first_rank() ? "" : failure_of([&] {
    require_replaceable(file, kRole);
    make_directories(std::filesystem::absolute(file).parent_path());
    write_file(file, job.config.as_json());
    remember_output(file, kRole);
  }));
  if (!obstacle.empty()) refuse("{}", obstacle);
}

}  // namespace

Outcome train_job(const Job& job, const Dataset& data, const JobOptions& options, Device& device) {
  World::current().set_timeout(job.config.real("comm.init_timeout_seconds"));
  if (job.config.flag("job.print_config")) note("{}", job.config.description());
  if (!job.config.text("job.save_config_file").empty()) save_config(job);
  for (const std::string& remark : job.remarks) note("{}", remark);
  RunSettings settings = job.settings(options.precision, device.target(), data.document_token());
  settings.keeps_gradients = !options.gradients_folder.empty();
  if (options.precision == "auto" && settings.precision == "fp32" &&
      job.config.text("training.mixed_precision_param") == "bfloat16")
    note("this processor has no bf16 products, so the job runs in fp32; --precision bf16 overrides that");
  if (float8_on(job.layout, device.target()) == "emulated") note("{}", kEmulatedFloat8);
  if (std::error_code error;
      settings.keeps_gradients && on_any_rank(std::filesystem::exists(options.gradients_folder, error)))
    refuse("--save-gradients {}: it exists; a job needs a new folder for them", options.gradients_folder);
  PlannedRun planned = job.plan(job.record(settings), World::current().rank(), device.target());
  const MemoryBefore before(device);
  // No rank takes its memory before all have looked at what there is.
  World::current().barrier();
  return JobTrainer(job, data, options, device, std::move(settings), std::move(planned), before).run();
}

}  // namespace scoria::pretrain
