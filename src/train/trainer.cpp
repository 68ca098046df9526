#include "train/trainer.h"

#include <algorithm>
#include <cmath>

#include "base/console.h"
#include "base/formats.h"
#include "base/interrupts.h"
#include "base/outputs.h"
#include "base/text.h"
#include "data/prepare.h"
#include "report/escape.h"
#include "train/agreement.h"
#include "train/audit.h"
#include "train/checkpoint.h"
#include "train/evaluation.h"
#include "train/initial_weights.h"
#include "train/language_model.h"
#include "train/loop.h"
#include "train/report.h"
#include "train/run_folder.h"
#include "train/trace.h"

namespace scoria {
namespace {

constexpr int64_t kUpstreamFreeSteps = 11;
constexpr double kH100Flops = 989.5e12;
constexpr double kDivergedLoss = 100;
constexpr double kSecondsBetweenLoggedLines = 2;
constexpr std::string_view kGradientsRole = "gradients";

bool is_interrupted() { return on_any_rank(interrupt_received() != 0); }

// Trains a recipe against a budget, and scores it. Of several ranks, the first keeps the run's folder.
class Trainer final : TrainingLoop {
 public:
  Trainer(const TrainOptions& options, Device& device, Path folder, const Stopwatch& clock, RunRecord record,
          const Corpus& corpus, PlannedRun planned, int64_t micro_steps)
      : TrainingLoop(std::move(planned), device, record.settings.seed, micro_steps),
        options_(options),
        device_(device),
        path_(std::move(folder)),
        clock_(clock),
        record_(std::move(record)),
        settings_(record_.settings),
        progress_(record_.progress),
        corpus_(corpus),
        share_(row_share(layout_, World::current().rank())),
        batches_(corpus.train(), settings_, Part::whole, share_),
        step_flops_(flops_per_token(program_) * static_cast<double>(settings_.total_batch_size)) {}

  Outcome run(const std::optional<Checkpoint>& checkpoint) {
    if (checkpoint && progress_.step() > 0) {
      restore(*checkpoint);
    } else {
      initialize();
    }
    folder_.emplace(path_, is_first_rank(), options_.tensorboard_folder);
    catch_interrupts();
    begin(checkpoint.has_value());
    const Ending ending = run_steps();
    if (ending == Ending::stopped) return stop();
    if (ending == Ending::diverged)
      return diverge(fmt::format("the loss is {} at step {}", last_loss_, progress_.step()));
    end_progress();
    save();
    if (const std::string leak = options_.audits ? find_leak(session_, corpus_, settings_) : ""; !leak.empty())
      return conclude("failed", {{"reason", leak}, {"refused", true}}, "FAIL\n", "FAIL: " + leak);
    const Stopwatch evaluation;
    const auto val_bpb = evaluate(session_, corpus_, settings_, options_.held_out, is_interrupted, share_);
    if (!val_bpb) return stop();
    return std::isfinite(*val_bpb) ? finish(*val_bpb, evaluation.seconds())
                                   : diverge(fmt::format("val_bpb is {}", *val_bpb));
  }

 private:
  void initialize() {
    run_seeded("init");
    if (!settings_.init.empty()) {
      const StoredTensors weights(settings_.init);
      for (const Slot& slot : slots_of(program_, session_, {StateKind::parameter}))
        weights.load(slot, shards_, session_);
    }
    run_seeded("init_state");
  }

  void restore(const Checkpoint& checkpoint) {
    checkpoint.load(program_, session_, shards_);
    batches_.packer.restore(progress_.data_position);
    for (const double loss : progress_.losses) smoothed_loss_ = 0.9 * smoothed_loss_ + 0.1 * loss;
    if (progress_.device != description())
      note("the run began on {}, so its last bits may differ from an unbroken run's", progress_.device);
  }

  void begin(bool is_resumed) {
    progress_.device = description();
    if (!is_resumed && is_first_rank()) {
      if (std::filesystem::exists(checkpoint_file(path_)))
        refuse("{}: another run has just begun here", path_.string());
      save_checkpoint(path_, record_, {});
    }
    saved_step_ = progress_.step();
    note("{}: depth {}, {:.1f}M parameters, context {}, {} tokens a step, {} evaluated; {} on {}", path_.string(),
         depth_of(program_), 1e-6 * static_cast<double>(count_parameters(program_)), settings_.seq_len,
         with_commas(settings_.total_batch_size), with_commas(evaluated_tokens(settings_)), settings_.precision,
         progress_.device);
    if (layout_.mesh.size() > 1) note("{}", description_of(layout_.mesh));
    if (float8_on(layout_, device_.target()) == "emulated") note("{}", kEmulatedFloat8);
    peak_flops_ = peak_of_ranks();
    startup_seconds_ = clock_.seconds();
    folder_->log("start", described({{"step", progress_.step()}}));
  }

  std::string description() const {
    const int ranks = World::current().size();
    return ranks == 1 ? device_.description() : fmt::format("{} ranks of {}", ranks, device_.description());
  }
  double peak_of_ranks() const { return World::current().size() * device_.peak_flops(settings_.dtype()); }

  int64_t steps_done() const override { return progress_.step(); }
  int64_t free_steps() const { return settings_.is_upstream() ? kUpstreamFreeSteps : 0; }

  double fraction_done() const override {
    return settings_.steps > 0 ? static_cast<double>(progress_.step()) / static_cast<double>(settings_.steps)
                               : progress_.seconds / settings_.time_budget;
  }

  // A step can be given up halfway if its micro-batches change nothing that is saved.
  bool can_abandon_step() const {
    return std::ranges::all_of(program_.find("micro_step")->assignments, [&](const auto& assignment) {
      return program_.state[assignment.first].kind == StateKind::temporary;
    });
  }

  bool begin_step() override {
    if (progress_.step() >= options_.stop_after.value_or(INT64_MAX)) return false;
    if (unsaved_seconds_ >= options_.checkpoint_seconds) save();
    timings_ = options_.trace ? trace_.begin_step() : nullptr;
    if (settings_.accumulation() > 1) position_of_step_ = batches_.packer.position();
    return true;
  }

  bool feed(int32_t micro_step) override {
    if (micro_step > 0 && interrupt_received() != 0 && World::current().size() == 1 && can_abandon_step()) {
      batches_.packer.restore(position_of_step_);
      return false;
    }
    batches_.feed(session_, "micro_step");
    return true;
  }

  bool end_step(const Step& step) override {
    if (settings_.keeps_gradients && !std::exchange(has_saved_gradients_, true)) save_gradients();
    last_loss_ = settings_.is_upstream() ? step.last_loss : step.loss;
    if (last_loss_ <= kDivergedLoss) count_step(last_loss_, step.seconds, step.reported);
    return last_loss_ <= kDivergedLoss;
  }

  void count_step(double loss, double seconds, const Json& reported) {
    unsaved_seconds_ += seconds;
    if (options_.trace) trace_.end_step();
    smoothed_loss_ = 0.9 * smoothed_loss_ + 0.1 * loss;
    Json event{{"step", progress_.step()},
               {"progress", fraction_done()},
               {"loss", loss},
               {"smoothed_loss", smoothed_loss_ / (1 - std::pow(0.9, progress_.step() + 1))},
               {"seconds", seconds},
               {"tokens_per_second", static_cast<double>(settings_.total_batch_size) / seconds},
               {"mfu_percent", 100 * step_flops_ / seconds / peak_flops_},
               {"epoch", batches_.packer.epoch()},
               {"reported", reported}};
    if (progress_.step() >= free_steps()) progress_.seconds += seconds;
    progress_.losses.push_back(loss);
    event["remaining_seconds"] = settings_.steps > 0 ? seconds * static_cast<double>(settings_.steps - progress_.step())
                                                     : std::max(0.0, settings_.time_budget - progress_.seconds);
    folder_->log("step", event);
    if (progress_redraws() || fraction_done() >= 1 || clock_.seconds() >= next_line_seconds_) {
      show_progress(progress_line(event));
      next_line_seconds_ = clock_.seconds() + kSecondsBetweenLoggedLines;
    }
  }

  void save_gradients() {
    std::vector<TensorSource> gradients = whole_tensors([](const StateInfo& state) {
      return state.kind == StateKind::temporary && state.name.starts_with(kAppliedPrefix);
    });
    if (!is_first_rank()) return;
    for (TensorSource& gradient : gradients) gradient.name.erase(0, kAppliedPrefix.size());
    write_safetensors(options_.gradients_file, gradients, {});
    remember_output(options_.gradients_file, kGradientsRole);
  }

  // On the first rank.
  std::vector<TensorSource> whole_tensors(bool (*is_wanted)(const StateInfo&)) {
    const bool has_all = layout_.mesh.size() == layout_.mesh.replicate;
    std::vector<TensorSource> tensors;
    for (const StateInfo& state : program_.state) {
      if (!is_wanted(state)) continue;
      const auto slot = session_.plan().state.find(state.name);
      std::optional<TensorSource> own;
      if (slot != session_.plan().state.end()) own = source_of(session_, slot->second);
      if (!has_all) own = gathered(state, own, shards_.at(state.name));
      if (own) tensors.push_back(std::move(*own));
    }
    return tensors;
  }

  void save() {
    unsaved_seconds_ = 0;
    if (saved_step_ == progress_.step()) return;
    progress_.data_position = batches_.packer.position();
    const std::vector<TensorSource> tensors =
        whole_tensors([](const StateInfo& state) { return state.kind != StateKind::temporary; });
    if (on_any_rank(!folder_->try_to_write([&] { save_checkpoint(path_, record_, tensors); }))) return;
    saved_step_ = progress_.step();
    folder_->log("checkpoint", {{"step", saved_step_}});
  }

  double arena_megabytes() const { return std::max(0.1, static_cast<double>(device_bytes(session_.plan())) * 0x1p-20); }

  Json described(Json fields) const {
    const std::optional<gpu::Architecture> gpu = device_.target().gpu;
    fields.update({{"format", kRunFormat.number},
                   {"device", device_.kind()},
                   {"precision", settings_.precision},
                   {"world_size", World::current().size()},
                   {"float8", float8_on(layout_, device_.target())},
                   {"conditions", conditions_of(settings_, corpus_, options_.held_out, progress_.device)},
                   {"run", path_.string()},
                   {"peak_vram_mb", arena_megabytes()},
                   {"seed", settings_.seed},
                   {"batch_size", settings_.batch_size},
                   {"total_batch_size", settings_.total_batch_size},
                   {"hyperparameters", hyperparameters_of(program_)},
                   {"flops_per_token", flops_per_token(program_)},
                   {"peak_flops", peak_flops_},
                   {"peak_source", gpu && gpu->card ? gpu->card->name : "measured"},
                   {"startup_seconds", startup_seconds_},
                   {"kernels", session_.plan().kernels.size()},
                   {"kernels_compiled", session_.facts().kernels_compiled},
                   {"methods", session_.facts().methods},
                   {"tuning_unfinished", session_.facts().is_tuning_unfinished},
                   {"problems", session_.facts().problems}});
    return fields;
  }

  Outcome conclude(const char* status, Json fields, std::string text, std::string error) {
    fields.update({{"status", status}, {"num_steps", progress_.step()}});
    folder_->log("end", fields = described(fields));
    fields["losses"] = progress_.losses;
    folder_->try_to_write([&] { write_file(path_ / "result.json", to_text(fields) + "\n"); });
    if (options_.trace) {
      print_message(trace_.table());
      if (folder_->try_to_write([&] { trace_.write(path_ / "trace.json"); }))
        note("the last step's trace is in {}", (path_ / "trace.json").string());
    }
    if (!folder_->write_error().empty())
      error += fmt::format("{}{}\nThe checkpoint holds step {}.", error.empty() ? "" : "\n", folder_->write_error(),
                           saved_step_);
    return {std::move(text), to_text(fields), std::move(error)};
  }

  Outcome stop() {
    save();
    const std::string message = fmt::format("stopped after step {}; continue with: scoria train --resume --out {}",
                                            progress_.step(), shell_word(path_.string()));
    const bool is_error = is_interrupted();
    if (!is_error) note("{}", message);
    return conclude("stopped", Json::object(), "", is_error ? message : "");
  }

  Outcome diverge(const std::string& cause) {
    return conclude("failed", {{"reason", cause}}, "FAIL\n",
                    "FAIL: " + cause + "; lower the learning rates, or check the recipe");
  }

  Outcome finish(double val_bpb, double evaluation_seconds) {
    peak_flops_ = std::max(peak_flops_, peak_of_ranks());
    const auto steps = static_cast<double>(progress_.step()),
               step_tokens = static_cast<double>(settings_.total_batch_size);
    const auto per_second = [&](double amount) { return progress_.seconds > 0 ? amount / progress_.seconds : 0; };
    const double timed_steps = steps - static_cast<double>(free_steps());
    const double flop_rate = per_second(
        step_flops_ * (settings_.is_upstream() ? timed_steps + 1 : timed_steps));  // Upstream counts one too many.
    Json result{{"val_bpb", val_bpb},
                {"training_seconds", progress_.seconds},
                {"total_seconds", clock_.seconds()},
                {"mfu_percent", 100 * flop_rate / peak_flops_},
                {"total_tokens_M", 1e-6 * steps * step_tokens},
                {"num_steps", progress_.step()},
                {"num_params_M", 1e-6 * static_cast<double>(count_parameters(program_))},
                {"depth", depth_of(program_)},
                {"tokens_per_second", per_second(timed_steps * step_tokens)},
                {"evaluation_seconds", evaluation_seconds},
                {"peak_rss_mb", static_cast<double>(peak_resident_bytes()) * 0x1p-20}};
    if (settings_.is_upstream()) result["mfu_h100_percent"] = 100 * flop_rate / kH100Flops;
    return conclude("passed", result, summary(described(result)), "");
  }

  const TrainOptions& options_;
  Device& device_;
  Path path_;
  const Stopwatch& clock_;
  RunRecord record_;
  const RunSettings& settings_;
  RunProgress& progress_;
  const Corpus& corpus_;
  RowShare share_;
  BatchFeeder batches_;
  std::optional<RunFolder> folder_;  // Made only once the run is sure to start.
  std::string position_of_step_;
  Trace trace_;
  double last_loss_ = 0, unsaved_seconds_ = 0;
  double step_flops_, peak_flops_ = 0, startup_seconds_ = 0, smoothed_loss_ = 0, next_line_seconds_ = 0;
  int64_t saved_step_ = 0;
  bool has_saved_gradients_ = false;
};

bool describes_a_run(const RunRequest& request) {
  return !(request.recipe + request.data + request.init + request.profile).empty() || !request.sets.empty() ||
         request.seq_len || request.batch_size || request.total_batch_size || request.seed || request.steps ||
         request.time_budget;
}

Corpus open_corpus(const RunSettings& settings) {
  Corpus corpus(settings.data.empty() ? default_corpus() : Path(settings.data));
  if (settings.data.empty()) note("training on the corpus in {}", corpus.folder().string());
  if (!settings.corpus_digest.empty() && corpus.digest() != settings.corpus_digest) {
    refuse("{}: this is not the corpus that the run began on; name that one with --data", corpus.folder().string());
  }
  if (corpus.train().tokens() <= settings.seq_len) {
    refuse("{}: the corpus is too small: its {} training tokens do not fill one row of --seq-len {}",
           corpus.folder().string(), corpus.train().tokens(), settings.seq_len);
  }
  return corpus;
}

}  // namespace

Outcome train(const TrainOptions& options, Device& device) {
  const Stopwatch clock;
  check_range("--stop-after", options.stop_after, 0, INT32_MAX);
  if (!(options.checkpoint_seconds >= 0)) refuse("--checkpoint-every must be a number of seconds, 0 or more");
  if (World::current().size() > 1 && options.audits) refuse("--audit needs a run on one device");
  const Path folder = of_first_rank(choose_run_folder(options.out, options.resume));
  std::optional<Checkpoint> checkpoint;
  if (std::error_code error; std::filesystem::exists(checkpoint_file(folder), error)) {
    if (!options.resume)
      refuse("{}: it already holds a run; continue that with --resume, or choose another --out", folder.string());
    checkpoint.emplace(folder);
  } else if (options.resume) {
    // A job that may be requeued has --resume from its first start, beside the flags of its run.
    if (!describes_a_run(options.request))
      refuse("{}: there is no checkpoint to resume; check --out, or add the flags of a new run", folder.string());
    if (is_first_rank())
      warn("{}: there is no checkpoint to resume, so the run starts from the beginning", folder.string());
  }
  if (!checkpoint && is_first_rank()) require_no_foreign_results(folder);
  RunRecord record = checkpoint ? checkpoint->record() : RunRecord();
  RunSettings& settings = record.settings;
  settings =
      checkpoint ? resumed_settings(settings, options.request) : choose_settings(options.request, device.target());
  if (!checkpoint) {
    note_small_defaults(settings, options.request);
    settings.data = options.request.data;
  }
  require_replaceable(options.gradients_file, kGradientsRole, {settings.init});

  const Corpus corpus = open_corpus(settings);

  settings.keeps_gradients = !options.gradients_file.empty();
  settings.data = corpus.folder();
  settings.corpus_digest = corpus.digest();
  settings.vocab = corpus.tokenizer().vocab_size();
  record.tokenizer = corpus.tokenizer().stored();
  const BuiltRecipe recipe = checkpoint ? BuiltRecipe(settings.recipe) : BuiltRecipe(Path(options.request.recipe));
  const Room room{static_cast<int64_t>(device.available_bytes()), !checkpoint && !options.request.batch_size,
                  /*must_fit=*/true};
  Program program = checkpoint ? recipe.record(settings) : record_with_batch(recipe, settings, options.request);
  if (const std::string fault = options.audits ? find_training_in_evaluation(program) : ""; !fault.empty())
    refuse("{}", fault);
  if (!settings.init.empty() && record.progress.step() == 0)
    require_fit_to_start_from(settings.init, program, corpus.tokenizer());
  PlannedRun planned = plan_run(recipe, std::move(program), settings, device.target(), room, options.distribution);
  const int64_t micro_steps = settings.accumulation() / planned.micro_batches();
  return Trainer(options, device, folder, clock, record, corpus, std::move(planned), micro_steps).run(checkpoint);
}

}  // namespace scoria
