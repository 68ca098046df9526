#pragma once

// A job's checkpoints: folders step-N, whose format docs/pretraining.md gives.

#include <future>

#include "data/tokenizer.h"
#include "pretrain/job.h"
#include "train/checkpoint_folders.h"

namespace scoria::pretrain {

struct JobProgress {
  int64_t step = 0;
  int64_t data_position = 0;  // In tokens of the stream, whatever the layout.
  std::string corpus;         // Its digest.
  std::vector<double> losses, grad_norms;
};

struct SavedProgress : JobProgress {
  bool is_model_only = false;
};

// Nothing for weights from elsewhere. Refuses a record that is damaged or from a newer release.
std::optional<SavedProgress> progress_in(const Path& checkpoint);
// Those that are complete, by step.
std::map<int64_t, Path> checkpoints_in(const Path& folder);

// Of this rank.
std::string shard_file_name();

// All ranks call each method together.
class CheckpointWriter {
 public:
  // Takes the folder for this job alone.
  CheckpointWriter(const Job& job, const Tokenizer& tokenizer, const Shards& shards);

  // `tensors` are those that this rank saves. With async_mode, it returns once they are copied.
  void save(const SavedProgress& progress, std::vector<TensorSource> tensors, bool is_last);
  // Makes the checkpoint visible, if every rank has written its file. With `waits`, it sees to that.
  void commit(bool waits);
  // The first failure to write. Training goes on, since to end it would lose it.
  const std::string& error() const { return error_; }

 private:
  Path final_folder() const { return folder_ / fmt::format("step-{}", pending_->step); }
  Path partial_folder() const { return partial_folder_of(final_folder()); }
  bool is_merged() const { return pending_->is_model_only && job_.config.flag("checkpoint.last_save_in_hf"); }
  void publish() const;
  void note_failure(const std::string& cause);

  const Job& job_;
  const Tokenizer& tokenizer_;
  const Shards& shards_;
  Path folder_;
  std::optional<FileLock> lock_;
  std::optional<SavedProgress> pending_;
  std::string error_;
  std::future<std::string> writing_;  // Gives the failure, if any.
};

}  // namespace scoria::pretrain
