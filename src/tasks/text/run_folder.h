#pragma once

#include "tasks/text/settings.h"
#include "train/checkpoint.h"

namespace scoria::text {

// `out` if it is given. Else, under ./runs, the latest run to resume or a new name.
Path choose_run_folder(const Path& out, bool resume);

// Refuses a folder in which a run would replace files that no run wrote.
void require_no_foreign_results(const Path& folder);

struct RunProgress {
  std::vector<double> losses;  // One a step.
  double seconds = 0;          // That count against the budget.
  std::string data_position;
  std::string device;                // Bits repeat only on the same one.
  std::vector<int64_t> phase_steps;  // Done in each of the recipe's phases. Empty if it has none.

  int64_t step() const { return std::ssize(losses); }
};

struct RunRecord {
  RunSettings settings;
  RunProgress progress;
  std::string tokenizer;
};

Json json_of(const RunRecord& record);

// While ranks that share out the state are training, the checkpoint is the folder. Otherwise it is the file.
inline Path checkpoint_file(const Path& run) { return run / "checkpoint.safetensors"; }
inline Path sharded_checkpoint(const Path& run) { return run / "checkpoint.shards"; }
// Whichever is the later. Empty if there is none.
Path checkpoint_in(const Path& run);

// One that holds its recipe: a run's, or that of a job which names a recipe.
struct RunCheckpoint {
  // A run's folder, or a checkpoint. Refuses one that is missing, damaged or from a newer release.
  explicit RunCheckpoint(const Path& run);
  // Refuses before the first step, when it has none, since the settings determine them.
  const StoredTensors& trained() const;

  Path path;
  RunRecord record;
  StoredTensors tensors;
};
bool holds_recipe(const Path& checkpoint_folder);

}  // namespace scoria::text
