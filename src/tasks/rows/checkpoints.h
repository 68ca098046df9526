#pragma once

// A model's folders, whose format docs/rec.md gives: one for each epoch, and one for an epoch that was cut short.

#include "tasks/rows/metrics.h"
#include "tasks/rows/setup.h"
#include "train/checkpoint_writer.h"

namespace scoria::rows {

constexpr const char* kUnfinishedEpoch = "resume";

// What the epoch under way has come to.
struct EpochProgress {
  int64_t batches = 0, samples = 0, correct = 0;
  double losses = 0, last_loss = 0, seconds = 0;
  std::vector<BucketedAuc> aucs;
};

struct SavedRun {
  std::string run;       // Different for each run that starts afresh.
  int64_t sequence = 0;  // Counts what is saved in one model_save_path, by any run.
  std::string model, data;
  Json settings;  // All else that decides the result, by key.
  int64_t steps = 0;
  int pending_steps = 0;        // See engine/nn/sparse_adam.h.
  Json epochs = Json::array();  // The results of those that are done.
  int64_t best_epoch = -1;      // On the validation rows.
  LossCurve curve;
  EpochProgress current;

  // These are optional in the file.
  Json encoding = Json::object();
  Json file_digests = Json::object();  // From the first epoch's end.
  std::string batches_digest;          // Of those that the epoch under way has trained on.
  bool is_refitting = false;           // The weights are no longer those that the validation rows judged.

  // Those that trained afresh, on the validation rows too. They follow the others.
  int64_t refitted_epochs() const {
    return best_epoch < 0
               ? 0
               : std::ranges::count_if(epochs, [](const Json& done) { return !done.contains("validation"); });
  }
  // The one to serve: the end of a refit that is whole and sound, or else the best.
  int64_t chosen_epoch() const {
    const bool is_refitted = best_epoch >= 0 && refitted_epochs() > best_epoch;
    return is_refitted && !epochs.back().contains("is_rejected") ? std::ssize(epochs) - 1 : best_epoch;
  }
};

bool is_checkpoint_name(const std::string& name);
bool is_checkpoint_file(const std::string& name);
// Refuses a folder that is damaged, from a newer release or not ours.
SavedRun read_saved_run(const Path& checkpoint);
// By name.
std::map<std::string, SavedRun> saved_runs_in(const Path& folder);
// The name of the one that was saved last. `runs` is not empty.
std::string latest_of(const std::map<std::string, SavedRun>& runs);

// Nothing if the folder has no checkpoint.
std::optional<SavedRun> latest_run_in(const Path& folder);

// `path` may also be a safetensors file. Without `with_optimizer`, it takes weights and running statistics.
void load_checkpoint(const Path& path, const Program& program, const Shards& shards, Session& session,
                     bool with_optimizer);

// The first that is published also moves the checkpoints of other runs aside, unless overwriting is allowed.
Snapshot snapshot_of(const std::string& name, const SavedRun& run, bool& has_published);

}  // namespace scoria::rows
