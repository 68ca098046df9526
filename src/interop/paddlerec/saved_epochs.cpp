#include "interop/paddlerec/saved_epochs.h"

#include "base/console.h"
#include "base/text.h"

namespace scoria::paddlerec {

Path folder_of_epochs(const Config& config) {
  return config.model_path(config.has("runner.infer_load_path") ? "runner.infer_load_path" : "runner.model_save_path");
}

std::vector<int64_t> epochs_to_score(const Config& config, const Path& folder,
                                     const std::map<std::string, SavedRun>& saved) {
  const SavedRun& latest = saved.at(latest_of(saved));
  const bool has_range = config.has("runner.infer_start_epoch") || config.has("runner.infer_end_epoch");
  const int64_t chosen = latest.chosen_epoch();
  if (!has_range && saved.contains(std::to_string(chosen))) return {chosen};
  const int64_t start = config.integer("runner.infer_start_epoch"), end = config.integer("runner.infer_end_epoch");
  std::vector<int64_t> epochs;
  for (const auto& [name, run] : saved) {
    const int64_t epoch = whole_number<int64_t>(name).value_or(-1);
    if (epoch < start || epoch >= end) continue;
    if (run.run == latest.run) epochs.push_back(epoch);
    if (run.run != latest.run) note("{} is left from an earlier run, so it is not scored", (folder / name).string());
  }
  std::ranges::sort(epochs);
  if (epochs.empty()) {
    refuse(
        "{}: the last run saved {}, and none of them is from runner.infer_start_epoch = {} up to "
        "runner.infer_end_epoch = {}",
        folder.string(), count_of(latest.epochs.size(), "epoch"), start, end);
  }
  if (config.has("runner.infer_end_epoch") && std::ssize(epochs) < end - start)
    note("{} has {} of the epochs from {} to {}", folder.string(), epochs.size(), start, end - 1);
  return epochs;
}

std::map<std::string, SavedRun> saved_epochs_in(const Path& folder) {
  std::map<std::string, SavedRun> saved = saved_runs_in(folder);
  saved.erase(kUnfinishedEpoch);
  if (saved.empty()) {
    refuse_pickles_in(folder / "0");
    refuse("{}: there is no trained model here; run scoria rec train, or set runner.infer_load_path", folder.string());
  }
  return saved;
}

}  // namespace scoria::paddlerec
