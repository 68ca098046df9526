#include "tasks/text/training.h"

#include <cmath>

#include "base/console.h"
#include "base/interrupts.h"
#include "base/outputs.h"
#include "base/text.h"
#include "data/prepare.h"
#include "report/escape.h"
#include "tasks/text/audit.h"
#include "tasks/text/evaluation.h"
#include "tasks/text/initial_weights.h"
#include "tasks/text/report.h"
#include "tasks/text/run_folder.h"
#include "tasks/text/sizing.h"
#include "train/agreement.h"
#include "train/trainer.h"

namespace scoria::text {
namespace {

constexpr int64_t kUpstreamFreeSteps = 11;
constexpr double kH100Flops = 989.5e12;
constexpr double kDivergedLoss = 100;
// The others wait while one rank joins all of their shards.
constexpr double kJoiningSeconds = 86400;

bool is_interrupted() { return on_any_rank(interrupt_received() != 0); }

class PackedText final : Task {
 public:
  PackedText(const TrainOptions& options, Trainer& trainer, const Stopwatch& clock, RunRecord record,
             const Corpus& corpus)
      : options_(options),
        trainer_(trainer),
        program_(trainer.program()),
        path_(trainer.spec().saving.folder),
        clock_(clock),
        record_(std::move(record)),
        corpus_(corpus),
        share_(row_share(trainer.layout(), World::current().rank())),
        batches_(corpus.train(), settings_, Part::whole, share_),
        sizes_(step_sizes(program_, settings_)) {
    progress_.phase_steps.resize(program_.phases.size());
  }

  Outcome run(const std::optional<RunCheckpoint>& checkpoint) {
    if (progress_.step() > 0) {
      restore(*checkpoint);
    } else {
      initialize();
    }
    begin(checkpoint.has_value());
    const Trainer::Ending ending = trainer_.run_steps(*this);
    trainer_.save_inspected(path_ / "inspected.safetensors");
    if (ending == Trainer::Ending::stopped) return stop();
    end_progress();
    if (ending == Trainer::Ending::diverged) return diverge(trainer_.fault());
    trainer_.save_if_new(*this, /*is_last=*/true);
    if (!trainer_.fault().empty()) return diverge(trainer_.fault());
    if (const std::string leak = options_.audits ? find_leak(trainer_.session(), corpus_, settings_) : "";
        !leak.empty())
      return conclude("failed", described({{"reason", leak}, {"refused", true}}), "FAIL\n", "FAIL: " + leak);
    const Stopwatch evaluation;
    const auto val_bpb = evaluate(trainer_.session(), corpus_, settings_, options_.held_out, is_interrupted, share_);
    if (!val_bpb) return stop();
    return std::isfinite(*val_bpb) ? finish(*val_bpb, evaluation.seconds())
                                   : diverge(fmt::format("val_bpb is {}", *val_bpb));
  }

 private:
  void initialize() {
    const std::optional<StoredTensors> weights =
        settings_.init.empty() ? std::nullopt : std::optional<StoredTensors>(settings_.init);
    trainer_.initialize(weights ? &*weights : nullptr);
  }

  void rewind(const Path& /*checkpoint*/, int64_t /*step*/) override {
    const RunCheckpoint saved(path_);
    const RunProgress& then = saved.record.progress;
    batches_.packer.restore(then.step() > 0 ? then.data_position : "0");
    then.step() > 0 ? trainer_.load(saved.trained(), is_saved) : initialize();
  }

  void restore(const RunCheckpoint& checkpoint) {
    trainer_.load(checkpoint.trained(), is_saved);
    trainer_.continue_from(progress_.step(), progress_.seconds);
    batches_.packer.restore(progress_.data_position);
    for (const double loss : progress_.losses) smoothed_loss_ = 0.9 * smoothed_loss_ + 0.1 * loss;
    if (progress_.device != description())
      note("the run began on {}, so its last bits may differ from an unbroken run's", progress_.device);
  }

  // The folder is made only once the run is sure to start.
  void begin(bool is_resumed) {
    trainer_.open_outputs(
        [](const std::string& name) { return name == checkpoint_file("") || name == sharded_checkpoint(""); });
    progress_.device = description();
    if (!is_resumed && is_first_rank()) {
      if (!checkpoint_in(path_).empty()) refuse("{}: another run has just begun here", path_.string());
      write_checkpoint_file(checkpoint_file(path_), {}, json_of(record_));
    }
    note("{}: depth {}, {:.1f}M parameters, context {}, {} tokens a step, {} evaluated; {} on {}", path_.string(),
         depth_of(program_), 1e-6 * static_cast<double>(count_parameters(program_)), settings_.seq_len,
         with_commas(settings_.total_batch_size), with_commas(evaluated_tokens(settings_)), settings_.precision,
         progress_.device);
    if (trainer_.layout().mesh.size() > 1) note("{}", description_of(trainer_.layout().mesh));
    peak_flops_ = peak_of_ranks();
    startup_seconds_ = clock_.seconds();
    trainer_.begin(described(Json::object()));
  }

  std::string description() const {
    const int ranks = World::current().size();
    return ranks == 1 ? trainer_.device().description()
                      : fmt::format("{} ranks of {}", ranks, trainer_.device().description());
  }
  double peak_of_ranks() const { return World::current().size() * trainer_.device().peak_flops(settings_.dtype()); }

  // A step can be given up halfway if its micro-batches change nothing that is saved.
  bool can_abandon_step() const {
    return std::ranges::all_of(program_.find("micro_step")->assignments, [&](const auto& assignment) {
      return program_.state[assignment.first].kind == StateKind::temporary;
    });
  }

  bool begin_step() override {
    if (settings_.accumulation() > 1 || !program_.phases.empty()) position_of_step_ = batches_.packer.position();
    return true;
  }

  bool feed(int32_t micro_step) override {
    if (micro_step > 0 && interrupt_received() != 0 && World::current().size() == 1 && can_abandon_step()) {
      batches_.packer.restore(position_of_step_);
      return false;
    }
    const BatchShape& shape = sizes_[trainer_.phase()].micro_batch;
    if (micro_step == 0) batches_.resize(shape.rows, shape.length);
    batches_.feed(trainer_.session(), trainer_.in_phase("micro_step"));
    return true;
  }

  std::string count(const Step& step, Json& event) override {
    const double loss = settings_.is_upstream() ? step.last_loss : step.loss;
    is_only_large_ = std::isfinite(loss) && loss > kDivergedLoss;
    if (!(loss <= kDivergedLoss)) return fmt::format("the loss is {} at step {}", loss, progress_.step());
    const StepSize& size = sizes_[trainer_.phase()];
    const double rate = static_cast<double>(size.tokens) / step.seconds;
    if (!program_.phases.empty()) {
      ++progress_.phase_steps[trainer_.phase()];
      event.update({{"phase", trainer_.phase()}, {"tokens", size.tokens}});
    }
    progress_.losses.push_back(loss);
    progress_.seconds = trainer_.timed_seconds();
    smoothed_loss_ = 0.9 * smoothed_loss_ + 0.1 * loss;
    event.update({{"loss", loss},
                  {"smoothed_loss", smoothed_loss_ / (1 - std::pow(0.9, progress_.step()))},
                  {"tokens_per_second", rate},
                  {"mfu_percent", 100 * size.flops_per_token * rate / peak_flops_},
                  {"epoch", batches_.packer.epoch()},
                  {"remaining_seconds", settings_.steps > 0
                                            ? step.seconds * static_cast<double>(settings_.steps - progress_.step())
                                            : std::max(0.0, settings_.time_budget - progress_.seconds)}});
    return "";
  }

  // Each kind of checkpoint takes the place of the other, once it is whole.
  Snapshot snapshot(bool /*is_last*/) override {
    progress_.data_position = batches_.packer.position();
    const bool is_one_file = trainer_.is_replicated();
    return {.name = is_one_file ? checkpoint_file("") : sharded_checkpoint(""),
            .record = json_of(record_),
            .parts = {{"rank", is_saved}},
            .is_one_file = is_one_file,
            .publish = [this, is_one_file](const Path& checkpoint) {
              if (is_one_file) return discard_shards();
              publish_folder(checkpoint);
              std::filesystem::remove(checkpoint_file(path_));
            }};
  }

  void discard_shards() const {
    if (is_checkpoint_folder(sharded_checkpoint(path_))) discard_folder(sharded_checkpoint(path_));
  }

  // A run that has ended has one file, whatever its layout. It is written a tensor at a time.
  void join_shards() const {
    const RunCheckpoint shards(sharded_checkpoint(path_));
    std::vector<TensorSource> tensors;
    const std::vector<std::string> names = shards.tensors.names();
    for (const StateInfo& state : program_.state) {
      if (std::ranges::binary_search(names, state.name))
        tensors.push_back(shards.tensors.source(state.name, state.dtype));
    }
    write_checkpoint_file(checkpoint_file(path_), tensors, json_of(shards.record));
    discard_shards();
  }

  Json described(Json fields) const {
    const std::optional<gpu::Architecture> gpu = trainer_.device().target().gpu;
    const Session& session = trainer_.session();
    fields.update({{"conditions", conditions_of(settings_, corpus_, options_.held_out, progress_.device)},
                   {"run", path_.string()},
                   {"peak_vram_mb", std::max(0.1, static_cast<double>(device_bytes(session.plan())) * 0x1p-20)},
                   {"batch_size", settings_.batch_size},
                   {"total_batch_size", settings_.total_batch_size},
                   {"hyperparameters", hyperparameters_of(program_)},
                   {"flops_per_token", flops_per_token(program_)},
                   {"peak_flops", peak_flops_},
                   {"peak_source", gpu && gpu->card ? gpu->card->name : "measured"},
                   {"startup_seconds", startup_seconds_},
                   {"kernels", session.plan().kernels.size()},
                   {"kernels_compiled", session.facts().kernels_compiled},
                   {"methods", session.facts().methods},
                   {"tuning_unfinished", session.facts().is_tuning_unfinished},
                   {"problems", session.facts().problems}});
    return fields;
  }

  Outcome conclude(const char* status, const Json& fields, std::string text, std::string error) {
    Json result = trainer_.conclude(status, fields);
    result["losses"] = progress_.losses;
    World::current().set_timeout(kJoiningSeconds);
    if (!is_first_rank()) return trainer_.outcome("", result, std::move(error));
    EventStream& files = trainer_.events();
    files.try_to_write([&] { write_file(path_ / "result.json", to_text(result) + "\n"); });
    if (checkpoint_in(path_) == sharded_checkpoint(path_)) files.try_to_write([&] { join_shards(); });
    if (trainer_.spec().sinks.trace_every > 0 &&
        files.try_to_write([&] { trainer_.trace().write(path_ / "trace.json"); }))
      note("the last step's trace is in {}", (path_ / "trace.json").string());
    return trainer_.outcome(std::move(text), result, std::move(error));
  }

  Outcome stop() {
    trainer_.save_if_new(*this, /*is_last=*/false);
    if (!trainer_.fault().empty()) return diverge(trainer_.fault());
    const std::string message = fmt::format("stopped after step {}; continue with: scoria train --resume --out {}",
                                            progress_.step(), shell_word(path_.string()));
    const bool is_error = is_interrupted();
    if (!is_error) note("{}", message);
    return conclude("stopped", described(Json::object()), "", is_error ? message : "");
  }

  Outcome diverge(const std::string& cause) {
    // The plan's facts are those of the session that trained.
    Json fields = described({{"reason", cause}});
    const std::string found = is_only_large_ || trainer_.fault().empty() ? "" : trainer_.find_non_finite(*this);
    const char* advice = !found.empty()         ? "\n"
                         : progress_.step() > 0 ? "; lower the learning rates, or check the recipe"
                                                : "; check the recipe's first weights";
    if (!found.empty()) fields["cause"] = found;
    return conclude("failed", fields, "FAIL\n", "FAIL: " + cause + advice + found);
  }

  Outcome finish(double val_bpb, double evaluation_seconds) {
    peak_flops_ = std::max(peak_flops_, peak_of_ranks());
    const auto per_second = [&](double amount) { return progress_.seconds > 0 ? amount / progress_.seconds : 0; };
    const auto untimed = static_cast<double>(trainer_.spec().budget.untimed_steps);
    double tokens = 0, flops = 0;
    for (size_t i = 0; i < sizes_.size(); ++i) {
      const auto of_phase = static_cast<double>(sizes_[i].tokens) *
                            static_cast<double>(program_.phases.empty() ? progress_.step() : progress_.phase_steps[i]);
      tokens += of_phase;
      flops += of_phase * sizes_[i].flops_per_token;
    }
    const double uncounted = settings_.is_upstream() ? untimed - 1 : untimed;  // Upstream counts one too many.
    const double flop_rate =
        per_second(flops - uncounted * static_cast<double>(sizes_[0].tokens) * sizes_[0].flops_per_token);
    Json result{{"val_bpb", val_bpb},
                {"training_seconds", progress_.seconds},
                {"total_seconds", clock_.seconds()},
                {"mfu_percent", 100 * flop_rate / peak_flops_},
                {"total_tokens_M", 1e-6 * tokens},
                {"num_steps", progress_.step()},
                {"num_params_M", 1e-6 * static_cast<double>(count_parameters(program_))},
                {"depth", depth_of(program_)},
                {"tokens_per_second", per_second(tokens - untimed * static_cast<double>(sizes_[0].tokens))},
                {"evaluation_seconds", evaluation_seconds},
                {"peak_rss_mb", static_cast<double>(peak_resident_bytes()) * 0x1p-20}};
    if (settings_.is_upstream()) result["mfu_h100_percent"] = 100 * flop_rate / kH100Flops;
    return conclude("passed", described(result), summary(described(result)), "");
  }

  const TrainOptions& options_;
  Trainer& trainer_;
  const Program& program_;
  Path path_;
  const Stopwatch& clock_;
  RunRecord record_;
  const RunSettings& settings_ = record_.settings;
  RunProgress& progress_ = record_.progress;
  const Corpus& corpus_;
  RowShare share_;
  BatchFeeder batches_;
  std::string position_of_step_;
  std::vector<StepSize> sizes_;
  bool is_only_large_ = false;  // The loss that ended the run.
  double peak_flops_ = 0, startup_seconds_ = 0, smoothed_loss_ = 0;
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

RunSpec spec_of(RunSpec spec, const RunSettings& settings, const Path& folder) {
  spec.seed = settings.seed;
  spec.budget = {settings.steps, settings.time_budget, settings.is_upstream() ? kUpstreamFreeSteps : 0,
                 spec.budget.stop_after};
  spec.saving.folder = folder;
  spec.saving.setting = "--out";
  spec.sinks.events = folder / "events.jsonl";
  spec.sinks.page = folder / "report.html";
  spec.sinks.gradients_in_one_file = true;
  if (!spec.sinks.tensorboard.empty()) spec.sinks.tensorboard = folder / spec.sinks.tensorboard;
  return spec;
}

}  // namespace

Outcome train(const TrainOptions& options, Device& device) {
  const Stopwatch clock;
  if (World::current().size() > 1 && options.audits) refuse("--audit needs a run on one device");
  const Path folder = of_first_rank(choose_run_folder(options.out, options.resume));
  std::optional<RunCheckpoint> checkpoint;
  if (!checkpoint_in(folder).empty()) {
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
  RunRecord record = checkpoint ? checkpoint->record : RunRecord();
  RunSettings& settings = record.settings;
  settings =
      checkpoint ? resumed_settings(settings, options.request) : choose_settings(options.request, device.target());
  if (!checkpoint) {
    note_small_defaults(settings, options.request);
    settings.data = options.request.data;
  }
  require_replaceable(options.spec.sinks.gradients, "gradients", {settings.init});
  const Corpus corpus = blaming(Cause::machine, [&] { return open_corpus(settings); });
  settings.data = corpus.folder();
  settings.corpus_digest = corpus.digest();
  settings.vocab = corpus.tokenizer().vocab_size();
  record.tokenizer = corpus.tokenizer().stored();
  const BuiltRecipe recipe =
      checkpoint ? BuiltRecipe(kTextModel, settings.recipe) : BuiltRecipe(kTextModel, options.request.recipe_name());
  settings.recipe = recipe.source();
  if (!checkpoint) adopt_step_size(recipe, settings, options.request);
  RunSpec spec = spec_of(options.spec, settings, folder);
  const Room room{static_cast<int64_t>(device.available_bytes()), !checkpoint && !options.request.batch_size,
                  /*must_fit=*/true};
  PlannedRun planned = plan_run(recipe, settings, spec, World::current().rank(), device.target(), room);
  if (const std::string fault = options.audits ? find_training_in_evaluation(planned.program) : ""; !fault.empty())
    refuse("{}", fault);
  if (!settings.init.empty() && record.progress.step() == 0)
    require_fit_to_start_from(settings.init, planned.program, corpus.tokenizer(), settings.adapters);
  Trainer trainer(spec, std::move(planned), device, progress_view());
  return PackedText(options, trainer, clock, record, corpus).run(checkpoint);
}

}  // namespace scoria::text
