#pragma once

#include "tasks/rows/checkpoints.h"
#include "tasks/rows/evaluation.h"
#include "tasks/rows/training_data.h"
#include "train/trainer.h"

namespace scoria::rows {

// Trains a model on rows, an epoch at a time. All ranks call each method together.
class Training final : Task {
 public:
  // Of `identity`, the model, the settings and the encoding are kept with the checkpoints.
  Training(const Setup& setup, TrainingData& data, Trainer& trainer, SavedRun identity);

  // At most one of these two, first.
  void start_from(const Path& weights);
  void resume(const Path& checkpoint, SavedRun saved);
  Outcome run();

 private:
  bool begin_step() override;
  bool feed(int32_t micro_step) override;
  void before_update() override;
  std::string count(const Step& step, Json& event) override;
  void end_step() override;
  Snapshot snapshot(bool is_last) override;

  int64_t epoch() const { return std::ssize(run_.epochs); }
  bool has_stalled() const {
    return settings_.patience > 0 && run_.best_epoch >= 0 && epoch() - 1 - run_.best_epoch >= settings_.patience;
  }
  int64_t epochs_to_refit() const { return settings_.refits ? run_.best_epoch + 1 : 0; }
  int64_t optimizer_steps() const;
  // Whether the validation rows have done their judging. A resumed run may have another limit on its epochs, which must
  // not turn the epoch under way from one kind into the other.
  bool is_search_over() const {
    if (run_.is_refitting || run_.refitted_epochs() > 0) return true;
    return (epoch() >= settings_.epochs || has_stalled()) && (!settings_.refits || run_.current.batches == 0);
  }
  const Path& folder() const { return trainer_.spec().saving.folder; }
  [[noreturn]] void refuse_changed_rows() const;
  void skip_trained_batches();
  Trainer::Ending run_epoch();
  double rate() const;
  void set_adam_input(const std::string& function);
  void settle();
  Json running_metrics() const;
  bool has_refit_failed();
  void end_epoch();
  Snapshot snapshot_named(const std::string& name);
  Outcome stop();
  Outcome conclude(const char* status, std::string error);

  const Setup& setup_;
  const Settings& settings_;
  TrainingData& data_;
  Trainer& trainer_;
  std::vector<float> probabilities_;
  SavedRun run_;
  int64_t sequence_ = 0;  // The highest in the folder.
  bool has_published_ = false;
  std::unique_ptr<BatchSource> source_;
  RowBatch batch_;
  std::string digest_with_batch_;  // Taken before its histories are cut.
  std::optional<Error> bad_row_;
  Stopwatch clock_;
  Pace pace_;
  std::vector<double> losses_, grad_norms_;
};

}  // namespace scoria::rows
