#include "tasks/rows/training.h"

#include <cmath>

#include "base/console.h"
#include "base/hash.h"
#include "engine/nn/sparse_adam.h"
#include "tasks/rows/batch_inputs.h"
#include "tasks/rows/history_lengths.h"
#include "tasks/rows/report.h"
#include "train/agreement.h"

namespace scoria::rows {
namespace {

// The result lists the losses of so many first steps.
constexpr size_t kListedSteps = 100;

std::string digest_after(const std::string& earlier, const RowBatch& batch) {
  Digest all;
  all.add(earlier);
  const auto add = [&](const auto& values) { all.add(values.data(), std::span(values).size_bytes()); };
  add(batch.ids);
  add(batch.dense);
  add(batch.labels);
  add(batch.targets);
  if (std::ranges::count(batch.weights, 1) < std::ssize(batch.weights)) add(batch.weights);
  return all.finish();
}

// What early stopping goes by. AUC can reach 1 long before the probabilities are right, so the loss settles a tie.
using Merit = std::pair<double, double>;
Merit merit_of(const Json& epoch) {
  const Json& scores = epoch.at("validation");
  if (scores.contains("recall")) return {scores["recall"].get<double>(), 0};
  if (scores.at("loss").is_null()) return {epoch.at("epoch").get<double>(), 0};  // With no label, the latest.
  const double fit = -scores.at("loss").get<double>();
  return {scores.at("auc").is_null() || scores.contains("rmse") ? fit : scores["auc"].get<double>(), fit};
}

}  // namespace

Training::Training(const Setup& setup, TrainingData& data, Trainer& trainer, SavedRun identity)
    : setup_(setup),
      settings_(setup.settings),
      data_(data),
      trainer_(trainer),
      probabilities_(settings_.sizes.train_batch * setup.shape().outputs()),
      run_(std::move(identity)) {
  run_.run = digest(std::to_string(unix_time()) + host_name());
  run_.data = data.fingerprint();
  trainer.open_outputs(is_checkpoint_name);
  for (const auto& [name, saved] : saved_runs_in(folder())) sequence_ = std::max(sequence_, saved.sequence);
  trainer.initialize();
}

void Training::start_from(const Path& weights) {
  load_checkpoint(weights, trainer_.program(), trainer_.shards(), trainer_.session(), /*with_optimizer=*/false);
}

void Training::resume(const Path& checkpoint, SavedRun saved) {
  // With no digests, names and sizes are all that can be compared.
  if (saved.file_digests.empty() && saved.data != run_.data && (!saved.epochs.empty() || saved.batches_digest.empty()))
    refuse_changed_rows();
  load_checkpoint(checkpoint, trainer_.program(), trainer_.shards(), trainer_.session(), /*with_optimizer=*/true);
  saved.data = run_.data;
  saved.encoding.update(run_.encoding);
  run_ = std::move(saved);
  trainer_.continue_from(run_.steps);
  note("resumed at epoch {}, batch {}", epoch(), run_.current.batches);
}

Outcome Training::run() {
  trainer_.begin({{"model", run_.model}, {"batch_size", settings_.sizes.train_batch}, {"epochs", settings_.epochs}});
  while (!is_search_over() || run_.refitted_epochs() < epochs_to_refit()) {
    if (is_search_over() && optimizer_steps() == 0) {
      note("{}epoch {} was the best, so training starts afresh for as long, on the validation rows too",
           has_stalled() ? "stopped early: " : "", run_.best_epoch);
      trainer_.initialize();
      run_.is_refitting = true;
    }
    const Trainer::Ending ending = run_epoch();
    if (ending == Trainer::Ending::diverged) return conclude("failed", trainer_.fault());
    if (ending == Trainer::Ending::stopped || bad_row_) return stop();
    end_epoch();
  }
  if (has_stalled() && epochs_to_refit() == 0)
    note("stopped early: epoch {} was the best on the validation rows", run_.best_epoch);
  return conclude("passed", "");
}

// Since the weights had their first values.
int64_t Training::optimizer_steps() const {
  if (!is_search_over()) return run_.steps;
  int64_t steps = run_.current.batches;
  for (int64_t done = epoch() - run_.refitted_epochs(); done < epoch(); ++done)
    steps += ceil_div(run_.epochs[done].at("samples").get<int64_t>(), settings_.sizes.train_batch);
  return steps;
}

void Training::refuse_changed_rows() const {
  refuse(
      "{}: rows that the run has trained on have changed since it was saved\nPut them back, or leave out --resume "
      "to start afresh.",
      folder().string());
}

// In the first epoch, later rows may have changed, so that a bad one can be mended. The result is then that of a run
// which had them from the start.
void Training::skip_trained_batches() {
  std::string skipped_digest;
  for (int64_t skipped = 0; skipped < run_.current.batches; ++skipped) {
    if (!source_->next(batch_)) {
      refuse("{}: the run had read {} batches of epoch {}, but the data now has {}", folder().string(),
             run_.current.batches, epoch(), skipped);
    }
    skipped_digest = digest_after(skipped_digest, batch_);
  }
  if (!run_.batches_digest.empty() && run_.batches_digest != skipped_digest) refuse_changed_rows();
  run_.batches_digest = skipped_digest;
}

Trainer::Ending Training::run_epoch() {
  run_.current.aucs.resize(setup_.shape().labels.size());
  source_ = data_.open(epoch(), /*with_validation_rows=*/is_search_over());
  skip_trained_batches();
  pace_ = {};
  clock_ = {};
  const Trainer::Ending ending = trainer_.run_steps(*this);
  run_.current.seconds += std::exchange(clock_, {}).seconds();
  source_.reset();
  return ending;
}

bool Training::begin_step() {
  const Stopwatch reading;
  try {
    if (!source_->next(batch_) || (settings_.drops_last && batch_.count < settings_.sizes.train_batch)) return false;
  } catch (const Error& error) {
    bad_row_ = error;
    return false;
  }
  digest_with_batch_ = digest_after(run_.batches_digest, batch_);
  trainer_.choose_form(fit_histories(batch_, setup_.shape(), trainer_.session().plan(), "micro_step"));
  pace_.count_batch(batch_.count, reading.seconds());
  return true;
}

// It falls after each epoch that was no better than those before. A refit has the rates of the first epochs again.
double Training::rate() const {
  double rate = settings_.learning_rate;
  Merit best{-INFINITY, 0};
  if (settings_.plateau_factor == 1) return rate;
  for (int64_t done = 0, count = is_search_over() ? run_.refitted_epochs() : epoch(); done < count; ++done) {
    const Merit merit = merit_of(run_.epochs[done]);
    if (merit <= best) rate *= settings_.plateau_factor;
    best = std::max(best, merit);
  }
  return rate;
}

void Training::set_adam_input(const std::string& function) {
  const std::vector<float> coefficients =
      adam_coefficients(rate(), settings_.epsilon, optimizer_steps(), run_.pending_steps);
  trainer_.session().set_input<float>(function, "adam", coefficients);
}

bool Training::feed(int32_t /*micro_step*/) {
  feed_batch(batch_, settings_.sizes.train_batch, trainer_.session(), trainer_.in_phase("micro_step"));
  set_adam_input(trainer_.in_phase("micro_step"));
  return true;
}

void Training::before_update() {
  if (probabilities_.empty()) return;
  const Slot& slot =
      trainer_.session().plan().functions.at(trainer_.in_phase("micro_step")).outputs.at("probabilities");
  trainer_.session().read_later(slot, probabilities_.data(), slot.bytes());
}

std::string Training::count(const Step& step, Json& event) {
  const RowShape& shape = setup_.shape();
  const std::span<const float> predicted = std::span(probabilities_).first(batch_.labels.size());
  bool are_sound = true;
  for (size_t i = 0; i < predicted.size(); ++i) are_sound &= is_sound(predicted[i], shape, i % shape.outputs());
  if (!std::isfinite(step.loss) || !are_sound) {
    return fmt::format(
        "epoch {}, batch {} ({}): the loss is {}{}\nLower the learning rate, or scale the dense values down.", epoch(),
        run_.current.batches, source_->place(), step.loss,
        std::isfinite(step.loss) ? ", but a prediction is no probability" : "");
  }
  EpochProgress& current = run_.current;
  ++run_.steps;
  run_.batches_digest = digest_with_batch_;
  run_.curve.add(step.loss);
  current.samples += batch_.count;
  current.losses += step.loss * static_cast<double>(batch_.count);
  current.last_loss = step.loss;
  for (size_t i = 0; i < predicted.size(); ++i) {
    if (!shape.is_binary(i % shape.outputs())) continue;
    current.aucs[i % current.aucs.size()].add(predicted[i], batch_.labels[i] > 0);
    current.correct += (predicted[i] > 0.5F) == (batch_.labels[i] > 0) ? 1 : 0;
  }
  if (losses_.size() < kListedSteps) {
    losses_.push_back(step.loss);
    if (step.reported.contains("grad_norm")) grad_norms_.push_back(step.reported["grad_norm"]);
  }
  if (current.batches++ % settings_.told_every != 0) {
    event = nullptr;
    return "";
  }
  // An epoch's length is known only at its end, so this goes by the share of its files that is read.
  const int64_t epochs = epochs_to_refit() + (is_search_over() ? epoch() - run_.refitted_epochs() : settings_.epochs);
  const double share = source_->fraction_read(), epochs_left = static_cast<double>(epochs - epoch()) - share;
  event.update(
      {{"progress", 1 - epochs_left / static_cast<double>(epochs)},
       {"epoch", epoch()},
       {"batch", current.batches - 1},
       {"metrics", running_metrics()},
       {"pace", pace_.take()},
       {"epoch_share", share},
       {"remaining_seconds", share > 0 ? Json((current.seconds + clock_.seconds()) / share * epochs_left) : Json()}});
  return "";
}

void Training::end_step() {
  if (trainer_.program().find("settle") != nullptr && must_settle(optimizer_steps(), ++run_.pending_steps)) settle();
}

void Training::settle() {
  if (run_.pending_steps == 0) return;
  set_adam_input("settle");
  trainer_.run("settle");
  run_.pending_steps = 0;
}

Json Training::running_metrics() const {
  const EpochProgress& current = run_.current;
  Json metrics = Json::object();
  for (const size_t task : logged_tasks(setup_.shape())) {
    if (setup_.shape().is_binary(task))
      metrics[metric_name("auc", setup_.shape(), task)] = current.aucs[task].value().value_or(0);
  }
  if (setup_.model.logs_accuracy)
    metrics["accuracy"] =
        static_cast<double>(current.correct) / static_cast<double>(current.samples * std::ssize(current.aucs));
  return metrics;
}

// Training afresh can end in a bad minimum, and no unseen row is left to tell. But a sound refit has learnt the
// validation rows, so it scores no worse on them than the best epoch, which had not.
bool Training::has_refit_failed() {
  const Json refit{{"epoch", epoch()},
                   {"validation", Evaluation(setup_, Part::validation, trainer_.session(), {}).result()}};
  const Json& best = run_.epochs[run_.best_epoch];
  if (merit_of(refit) >= merit_of(best)) return false;
  note("epoch {} stays the model, since the refit is worse on the validation rows: {} against {}", run_.best_epoch,
       headline_of(refit["validation"]), headline_of(best["validation"]));
  return true;
}

void Training::end_epoch() {
  const EpochProgress& current = run_.current;
  trainer_.events().emit("epoch", {{"step", run_.steps},
                                   {"epoch", epoch()},
                                   {"metrics", running_metrics()},
                                   {"last_loss", current.last_loss},
                                   {"seconds", current.seconds}});
  settle();
  Json result{{"epoch", epoch()}};
  set_metric(result, "auc", setup_.shape(), [&](size_t task) { return current.aucs[task].value(); });
  if (epoch() == 0 && result["auc"].is_null() && setup_.shape().is_binary(0) && is_first_rank())
    warn("all training rows have one label, so there is nothing to tell apart");
  const auto samples = static_cast<double>(current.samples);
  result.update({{"loss", current.losses / samples},
                 {"samples", current.samples},
                 {"samples_per_second", samples / current.seconds},
                 {"seconds", current.seconds}});
  const bool validates = setup_.has(Part::validation) && !is_search_over();
  try {
    if (is_search_over() && run_.refitted_epochs() + 1 == epochs_to_refit() && has_refit_failed())
      result["is_rejected"] = true;
    if (validates) result["validation"] = Evaluation(setup_, Part::validation, trainer_.session(), {}).result();
    if (run_.file_digests.empty()) run_.file_digests = setup_.digests_of_files();
  } catch (const Error&) {
    trainer_.save(snapshot_named(kUnfinishedEpoch));
    throw;
  }
  if (validates) {
    if (run_.best_epoch < 0 || merit_of(result) > merit_of(run_.epochs[run_.best_epoch])) run_.best_epoch = epoch();
    Json event{{"step", run_.steps}, {"epoch", epoch()}};
    event.update(result["validation"]);
    trainer_.events().emit("validation", event);
  }
  run_.epochs.push_back(result);
  run_.current = {};
  run_.batches_digest.clear();
  trainer_.save(snapshot_named(std::to_string(epoch() - 1)));
}

Snapshot Training::snapshot_named(const std::string& name) {
  run_.sequence = ++sequence_;
  return snapshot_of(name, run_, has_published_);
}

Snapshot Training::snapshot(bool /*is_last*/) {
  run_.current.seconds += std::exchange(clock_, {}).seconds();
  return snapshot_named(kUnfinishedEpoch);
}

Outcome Training::stop() {
  trainer_.save_if_new(*this, /*is_last=*/false);
  if (bad_row_) throw Error(*bad_row_);
  const std::string message =
      fmt::format("stopped in epoch {} after step {}; --resume continues the run", epoch(), run_.steps);
  if (!trainer_.was_interrupted()) note("{}", message);
  return conclude("stopped", trainer_.was_interrupted() ? message : "");
}

Outcome Training::conclude(const char* status, std::string error) {
  Json result =
      trainer_.conclude(status, {{"model", run_.model},
                                 {"epochs", run_.epochs},
                                 {"best_epoch", run_.best_epoch >= 0 ? Json(run_.best_epoch) : Json()},
                                 {"losses", losses_},
                                 {"num_params_M", static_cast<double>(count_parameters(setup_.program)) / 1e6},
                                 {"model_save_path", folder().string()}});
  if (!grad_norms_.empty()) result["grad_norms"] = grad_norms_;
  return trainer_.outcome(run_.epochs.empty() ? "" : table_of_epochs(run_.epochs).text(), result, std::move(error));
}

}  // namespace scoria::rows
