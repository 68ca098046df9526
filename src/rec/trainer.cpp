#include <cmath>

#include "base/console.h"
#include "base/hash.h"
#include "base/interrupts.h"
#include "base/text.h"
#include "rec/adam.h"
#include "rec/batch_inputs.h"
#include "rec/checkpoints.h"
#include "rec/evaluation.h"
#include "rec/identity.h"
#include "rec/log.h"
#include "rec/report.h"
#include "rec/training_data.h"
#include "train/agreement.h"
#include "train/language_model.h"
#include "train/loop.h"
#include "train/trace.h"

namespace scoria::rec {
namespace {

// The result lists the losses of so many first steps.
constexpr size_t kListedSteps = 100;
constexpr double kFirstEstimateSeconds = 5, kEstimateSeconds = 60;

std::string digest_after(const std::string& earlier, const RowBatch& batch) {
  Digest all;
  all.add(earlier);
  const auto add = [&](const auto& values) { all.add(values.data(), std::span(values).size_bytes()); };
  add(batch.ids);
  add(batch.dense);
  add(batch.labels);
  add(batch.targets);
  return all.finish();
}

// What early stopping goes by.
double merit_of(const Json& epoch) {
  const Json& scores = epoch.at("validation");
  return scores.contains("recall")    ? scores["recall"].get<double>()
         : scores.at("auc").is_null() ? -scores.at("loss").get<double>()
                                      : scores["auc"].get<double>();
}

class Trainer final : TrainingLoop {
 public:
  Trainer(const Setup& setup, TrainingData& data, const TrainOptions& options, Device& device, CheckpointWriter& writer,
          PlannedRun planned)
      : TrainingLoop(std::move(planned), device, setup.config.integer("runner.seed"), 1),
        setup_(setup),
        config_(setup.config),
        data_(data),
        options_(options),
        device_(device),
        writer_(writer),
        learning_rate_(config_.number("hyper_parameters.optimizer.learning_rate")),
        epsilon_(config_.number("hyper_parameters.optimizer.epsilon")),
        print_interval_(config_.integer("runner.print_interval")),
        epochs_(config_.integer("runner.epochs")),
        drops_last_(config_.flag("runner.drop_last")),
        probabilities_(setup.request.train_batch * setup.shape().labels.size()),
        run_{.run = digest(std::to_string(unix_time()) + host_name()),
             .model = config_.model_name(),
             .data = data.fingerprint(),
             .settings = deciding_settings(setup),
             .encoding = encoding_of_rows(setup, Part::train)} {}

  Outcome run() {
    note("{}: {} parameters, batches of {}, {} Adam, in {} on {}{}", config_.model_name(),
         with_commas(count_parameters(program_)), setup_.request.train_batch,
         setup_.request.is_lazy ? "lazy" : "every-row", setup_.precision(), device_.description(),
         World::current().size() > 1 ? ", " + count_of(World::current().size(), "rank") : "");
    restore();
    catch_interrupts();
    while (epoch() < epochs_ && !has_stalled()) {
      const Ending ending = run_epoch();
      if (ending == Ending::diverged) return conclude("failed", fault_);
      if (ending == Ending::stopped) return stop();
      end_epoch();
    }
    if (has_stalled()) note("stopped early: epoch {} was the best on the validation rows", run_.best_epoch);
    return conclude("passed", "");
  }

 private:
  int64_t epoch() const { return std::ssize(run_.epochs); }

  bool has_stalled() const {
    const int64_t patience = config_.integer("runner.early_stop_patience");
    return patience > 0 && run_.best_epoch >= 0 && epoch() - 1 - run_.best_epoch >= patience;
  }

  void restore() {
    run_seeded("init");
    run_seeded("init_state");
    const std::map<std::string, SavedRun> saved = saved_runs_in(writer_.folder());
    if (options_.resumes && !saved.empty())
      return resume(writer_.folder() / latest_of(saved), saved.at(latest_of(saved)));
    if (options_.resumes) note("{} has no checkpoint, so training starts afresh", writer_.folder().string());
    if (!config_.has("runner.model_init_path")) return;
    const Path start = config_.text("runner.model_init_path");
    const Path folder = is_checkpoint_file(start.filename()) ? start.parent_path() : start;
    if (std::error_code error; std::filesystem::exists(folder / kSavedRunFile, error))
      require_fit_to_start_from(start, read_saved_run(folder), setup_);
    load_checkpoint(start, program_, shards_, session_, /*with_optimizer=*/false);
  }

  void resume(const Path& checkpoint, SavedRun saved) {
    require_fit_to_resume(checkpoint, saved, setup_);
    // With no digests, names and sizes are all that can be compared.
    if (saved.file_digests.empty() && saved.data != run_.data &&
        (!saved.epochs.empty() || saved.batches_digest.empty()))
      refuse_changed_rows();
    load_checkpoint(checkpoint, program_, shards_, session_, /*with_optimizer=*/true);
    saved.data = run_.data;
    saved.encoding.update(run_.encoding);
    run_ = std::move(saved);
    saved_steps_ = run_.steps;
    note("resumed at epoch {}, batch {}", epoch(), run_.current.batches);
  }

  [[noreturn]] void refuse_changed_rows() const {
    refuse(
        "{}: rows that the run has trained on have changed since it was saved\nPut them back, or leave out --resume "
        "to start afresh.",
        writer_.folder().string());
  }

  // In the first epoch, later rows may have changed, so that a bad one can be mended. The result is then that of a run
  // which had them from the start.
  void skip_trained_batches() {
    std::string skipped_digest;
    for (int64_t skipped = 0; skipped < run_.current.batches; ++skipped) {
      if (!source_->next(batch_)) {
        refuse("{}: the run had read {} batches of epoch {}, but the data now has {}", writer_.folder().string(),
               run_.current.batches, epoch(), skipped);
      }
      skipped_digest = digest_after(skipped_digest, batch_);
    }
    if (!run_.batches_digest.empty() && run_.batches_digest != skipped_digest) refuse_changed_rows();
    run_.batches_digest = skipped_digest;
  }

  Ending run_epoch() {
    run_.current.aucs.resize(setup_.shape().labels.size());
    source_ = data_.open(epoch());
    skip_trained_batches();
    has_epoch_ended_ = false;
    pace_ = {};
    clock_ = {};
    const Ending ending = run_steps();
    run_.current.seconds += std::exchange(clock_, {}).seconds();
    source_.reset();
    return has_epoch_ended_ ? Ending::done : ending;
  }

  int64_t steps_done() const override { return run_.steps; }
  // An epoch's length is known only at its end, where begin_step stops the loop.
  double fraction_done() const override { return static_cast<double>(epoch()) / static_cast<double>(epochs_); }

  bool begin_step() override {
    const Stopwatch reading;
    try {
      has_epoch_ended_ = !source_->next(batch_) || (drops_last_ && batch_.count < setup_.request.train_batch);
    } catch (const Error& error) {
      bad_row_ = error;
      return false;
    }
    if (has_epoch_ended_ || run_.steps >= options_.stop_after.value_or(INT64_MAX)) return false;
    pace_.count_batch(batch_.count, reading.seconds());
    timings_ = options_.traces ? trace_.begin_step() : nullptr;
    return true;
  }

  void set_adam_input(const std::string& function) {
    const std::vector<float> coefficients = adam_coefficients(learning_rate_, epsilon_, run_.steps, run_.pending_steps);
    session_.set_input<float>(function, "adam", coefficients);
  }

  bool feed(int32_t /*micro_step*/) override {
    feed_batch(batch_, setup_.request.train_batch, session_, "micro_step");
    set_adam_input("micro_step");
    return true;
  }

  void before_update() override {
    if (probabilities_.empty()) return;
    const Slot& slot = session_.plan().functions.at("micro_step").outputs.at("probabilities");
    session_.read_later(slot, probabilities_.data(), slot.bytes());
  }

  bool end_step(const Step& step) override {
    const std::span<const float> predicted = std::span(probabilities_).first(batch_.labels.size());
    if (!std::isfinite(step.loss) || !std::ranges::all_of(predicted, is_probability)) {
      fault_ = fmt::format(
          "epoch {}, batch {} ({}): the loss is {}{}\nLower the learning rate, or scale the dense values down.",
          epoch(), run_.current.batches, source_->place(), step.loss,
          std::isfinite(step.loss) ? ", but a prediction is no probability" : "");
      return false;
    }
    count_step(step, predicted);
    if (program_.find("settle") != nullptr && must_settle(run_.steps, ++run_.pending_steps)) settle();
    if (std::exchange(timings_, nullptr) != nullptr) trace_.end_step();
    if (run_.current.batches % print_interval_ == 0) log_batch();
    ++run_.current.batches;
    if (!options_.gradients_folder.empty() && losses_.size() == 1)
      save_gradients(options_.gradients_folder, program_, shards_, session_);
    // By the first rank's clock, so that all agree.
    if (unsaved_seconds_ += step.seconds; unsaved_seconds_ >= options_.checkpoint_seconds) {
      run_.current.seconds += clock_.seconds();
      save(kUnfinishedEpoch);
      clock_ = {};
    }
    return true;
  }

  void count_step(const Step& step, std::span<const float> predicted) {
    EpochProgress& current = run_.current;
    ++run_.steps;
    run_.batches_digest = digest_after(run_.batches_digest, batch_);
    run_.curve.add(step.loss);
    current.samples += batch_.count;
    current.losses += step.loss * static_cast<double>(batch_.count);
    current.last_loss = step.loss;
    for (size_t i = 0; i < predicted.size(); ++i) {
      current.aucs[i % current.aucs.size()].add(predicted[i], batch_.labels[i] > 0);
      current.correct += (predicted[i] > 0.5F) == (batch_.labels[i] > 0) ? 1 : 0;
    }
    if (losses_.size() == kListedSteps) return;
    losses_.push_back(step.loss);
    if (step.reported.contains("grad_norm")) grad_norms_.push_back(step.reported["grad_norm"]);
  }

  void settle() {
    if (run_.pending_steps == 0) return;
    set_adam_input("settle");
    session_.run("settle", timings_);
    run_.pending_steps = 0;
  }

  // PaddleRec spaces the two kinds of line differently.
  std::string logged_metrics(const char* after_name, const char* after_value) const {
    const EpochProgress& current = run_.current;
    std::string text;
    const auto add = [&](const std::string& name, double value) {
      text += fmt::format("{}:{}{:.6f},{}", name, after_name, value, after_value);
    };
    for (const size_t task : logged_tasks(setup_.shape()))
      add(metric_name("auc", setup_.shape(), task), current.aucs[task].value().value_or(0));
    if (setup_.model.logs_accuracy)
      add("accuracy",
          static_cast<double>(current.correct) / static_cast<double>(current.samples * std::ssize(current.aucs)));
    return text + fmt::format("{}:{},", setup_.model.loss_name, static_cast<float>(current.last_loss));
  }

  void log_batch() {
    log_line(fmt::format("epoch: {}, batch_id: {}, {}{}", epoch(), run_.current.batches, logged_metrics("", " "),
                         pace_.take_text(5)));
    const double seconds = run_.current.seconds + clock_.seconds(), share = source_->fraction_read();
    if (since_start_.seconds() < next_estimate_ || share <= 0) return;
    next_estimate_ = since_start_.seconds() + kEstimateSeconds;
    log_line(fmt::format("{:.0f}% of this epoch is read; about {} of training left", 100 * share,
                         format_duration(seconds / share * (static_cast<double>(epochs_ - epoch()) - share))));
  }

  void end_epoch() {
    const EpochProgress& current = run_.current;
    log_line(fmt::format("epoch: {} done, {} epoch time: {:.2f} s", epoch(), logged_metrics(" ", ""), current.seconds));
    settle();
    Json result{{"epoch", epoch()}};
    set_metric(result, "auc", setup_.shape(), [&](size_t task) { return current.aucs[task].value(); });
    if (epoch() == 0 && result["auc"].is_null() && !current.aucs.empty() && is_first_rank())
      warn("all training rows have one label, so there is nothing to tell apart");
    const auto samples = static_cast<double>(current.samples);
    result.update({{"loss", current.losses / samples},
                   {"samples", current.samples},
                   {"samples_per_second", samples / current.seconds},
                   {"seconds", current.seconds}});
    try {
      if (setup_.has(Part::validation))
        result["validation"] = Evaluation(setup_, Part::validation, session_, {}).result();
      if (run_.file_digests.empty()) run_.file_digests = digests_of_files(setup_);
    } catch (const Error&) {
      save(kUnfinishedEpoch);
      throw;
    }
    if (setup_.has(Part::validation)) judge(result);
    run_.epochs.push_back(result);
    run_.current = {};
    run_.batches_digest.clear();
    save(std::to_string(epoch() - 1));
  }

  void judge(const Json& result) {
    if (run_.best_epoch < 0 || merit_of(result) > merit_of(run_.epochs[run_.best_epoch])) run_.best_epoch = epoch();
    log_line(fmt::format("validation after epoch {}: {}", epoch(), headline_of(result["validation"])));
  }

  void save(const std::string& name) {
    writer_.save(name, run_, program_, shards_, session_);
    log_line(fmt::format("Already save model in {}", (writer_.folder() / name).string()));
    saved_steps_ = run_.steps;
    unsaved_seconds_ = 0;
  }

  Outcome stop() {
    if (run_.steps > saved_steps_) save(kUnfinishedEpoch);
    if (bad_row_) throw Error(*bad_row_);
    const std::string message =
        fmt::format("stopped in epoch {} after step {}; --resume continues the run", epoch(), run_.steps);
    if (!was_interrupted()) note("{}", message);
    return conclude("stopped", was_interrupted() ? message : "");
  }

  Outcome conclude(const char* status, std::string error) {
    if (options_.traces) note("{}", trace_.table());
    Json result{{"status", status},
                {"model", config_.model_name()},
                {"epochs", run_.epochs},
                {"best_epoch", run_.best_epoch >= 0 ? Json(run_.best_epoch) : Json()},
                {"num_steps", run_.steps},
                {"losses", losses_},
                {"parameters", count_parameters(program_)},
                {"device", device_.kind()},
                {"precision", setup_.precision()},
                {"world_size", World::current().size()},
                {"peak_memory_mb", static_cast<double>(device_bytes(session_.plan())) * 0x1p-20},
                {"model_save_path", writer_.folder().string()}};
    if (!grad_norms_.empty()) result["grad_norms"] = grad_norms_;
    return {run_.epochs.empty() ? "" : table_of_epochs(run_.epochs).text(), to_text(result), std::move(error)};
  }

  const Setup& setup_;
  const Config& config_;
  TrainingData& data_;
  const TrainOptions& options_;
  Device& device_;
  CheckpointWriter& writer_;
  double learning_rate_, epsilon_;
  int64_t print_interval_, epochs_;
  bool drops_last_;
  std::vector<float> probabilities_;
  SavedRun run_;

  std::unique_ptr<BatchSource> source_;
  RowBatch batch_;
  bool has_epoch_ended_ = false;
  std::optional<Error> bad_row_;
  std::string fault_;
  int64_t saved_steps_ = 0;
  double unsaved_seconds_ = 0, next_estimate_ = kFirstEstimateSeconds;
  Stopwatch clock_, since_start_;
  Pace pace_;
  Trace trace_;
  std::vector<double> losses_, grad_norms_;
};

}  // namespace

Outcome train(const ModelOptions& model, const TrainOptions& options) {
  const std::unique_ptr<Device> device = open_rank_device(chosen_device(model), model.threads);
  const std::optional<SavedRun> saved =
      options.resumes ? latest_run_in(Config(model.config, model.overrides).text("runner.model_save_path"))
                      : std::nullopt;
  const World& world = World::current();
  const Setup setup(saved ? completed_by(*saved, model) : model, device->target().fastest_precision, world.size(),
                    !options.gradients_folder.empty());
  if (setup.config.integer("runner.early_stop_patience") > 0 && !setup.has(Part::validation))
    setup.config.reject("runner.early_stop_patience", "it needs rows to judge by, in runner.validation_data_dir");
  if (std::error_code error;
      !options.gradients_folder.empty() && on_any_rank(std::filesystem::exists(options.gradients_folder, error)))
    refuse("--save-gradients {}: it exists; name a new folder", options.gradients_folder);
  TrainingData data(setup);
  require_validation_like_training(setup);
  CheckpointWriter writer(setup.config.text("runner.model_save_path"));
  std::vector<std::string> functions{"init", "init_state", "micro_step", "settle"};
  if (setup.has(Part::validation)) functions.emplace_back("evaluate");
  return Trainer(setup, data, options, *device, writer,
                 setup.plan(device->target(), functions, world.rank(), world.size()))
      .run();
}

}  // namespace scoria::rec
