#include "tasks/rows/checkpoints.h"

#include <algorithm>

#include "base/console.h"
#include "base/outputs.h"
#include "base/text.h"
#include "engine/nn/sparse_adam.h"

namespace scoria::rows {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BucketedAuc, positives, negatives)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossCurve, sums, run_length, steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EpochProgress, batches, samples, correct, losses, last_loss, seconds, aucs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedRun, run, sequence, model, data, settings, steps, pending_steps, epochs,
                                   best_epoch, curve, current, encoding, file_digests, batches_digest, is_refitting)

namespace {

namespace fs = std::filesystem;

bool is_of_model(const StateInfo& state) { return state.kind != StateKind::temporary && state.parameter < 0; }
bool is_of_optimizer(const StateInfo& state) { return state.kind == StateKind::saved && state.parameter >= 0; }

bool has_whole_epochs(const SavedRun& run) {
  const auto is_result = [](const Json& epoch) { return epoch.contains("epoch"); };
  return run.epochs.is_array() && std::ranges::all_of(run.epochs, is_result) &&
         run.best_epoch < std::ssize(run.epochs) &&
         (run.best_epoch < 0 || run.epochs[run.best_epoch].contains("validation"));
}

bool is_whole(const SavedRun& run) {
  const auto has_buckets = [](const BucketedAuc& auc) {
    return auc.positives.size() == BucketedAuc::kBuckets && auc.negatives.size() == BucketedAuc::kBuckets;
  };
  return run.settings.is_object() && run.encoding.is_object() && run.file_digests.is_object() &&
         has_whole_epochs(run) && run.pending_steps >= 0 &&
         run.pending_steps <= std::min<int64_t>(run.steps, kMostPendingSteps) && run.curve.run_length > 0 &&
         run.curve.steps >= 0 && run.curve.steps <= INT64_MAX - run.curve.run_length &&
         std::ssize(run.curve.sums) == ceil_div(run.curve.steps, run.curve.run_length) &&
         std::ranges::all_of(run.current.aucs, has_buckets);
}

// Only checkpoints move, since the folder may hold anything else, the data too. The latest moves last, so that after
// a kill its run can still be resumed; the next call then finishes the move.
void keep_other_runs_aside(const Path& folder, const std::string& run) {
  const Path gathered = folder / "scoria-run";
  const auto is_stored = [](const Path& file) { return is_checkpoint_file(file.filename()); };
  const auto entries_of = [](const Path& any) { return std::vector<Path>(fs::directory_iterator(any), {}); };
  const std::map<std::string, SavedRun> saved = saved_runs_in(folder);
  std::multimap<int64_t, Path> others;  // By sequence.
  for (const Path& path : entries_of(folder)) {
    const auto found = saved.find(path.filename());
    if (!is_checkpoint_name(path.filename()) || !fs::is_directory(path)) continue;
    if (found == saved.end() ? std::ranges::any_of(entries_of(path), is_stored) : found->second.run != run)
      others.emplace(found == saved.end() ? 0 : found->second.sequence, path);
  }
  for (const auto& [sequence, path] : others) {
    make_directories(gathered);
    fs::rename(path, gathered / path.filename());
    for (const Path& file : entries_of(gathered / path.filename())) {
      if (is_stored(file)) continue;
      make_directories(path);
      fs::rename(file, path / file.filename());
    }
  }
  if (fs::exists(gathered)) note("the earlier run is kept in {}", keep_aside(gathered).string());
}

}  // namespace

bool is_checkpoint_name(const std::string& name) {
  return name == kUnfinishedEpoch || whole_number<int32_t>(name) >= 0;
}

bool is_checkpoint_file(const std::string& name) {
  return name == kCheckpointRecord ||
         ((name.starts_with("model") || name.starts_with("optimizer")) && name.ends_with(".safetensors"));
}

SavedRun read_saved_run(const Path& checkpoint) {
  return read_record(checkpoint, "move that folder away to use the others", [](const Json& stored) {
    Json record{{"encoding", Json::object()},
                {"file_digests", Json::object()},
                {"batches_digest", ""},
                {"is_refitting", false}};
    record.update(stored);
    const SavedRun run = record;
    return is_whole(run) ? std::optional(run) : std::nullopt;
  });
}

std::map<std::string, SavedRun> saved_runs_in(const Path& folder) {
  std::map<std::string, SavedRun> runs;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (is_checkpoint_name(name) && is_checkpoint_folder(entry)) runs[name] = read_saved_run(entry);
  }
  return runs;
}

std::string latest_of(const std::map<std::string, SavedRun>& runs) {
  return std::ranges::max_element(runs, {}, [](const auto& entry) { return entry.second.sequence; })->first;
}

std::optional<SavedRun> latest_run_in(const Path& folder) {
  const std::map<std::string, SavedRun> runs = saved_runs_in(folder);
  return runs.empty() ? std::nullopt : std::optional(runs.at(latest_of(runs)));
}

void load_checkpoint(const Path& path, const Program& program, const Shards& shards, Session& session,
                     bool with_optimizer) {
  const bool is_ours = is_checkpoint_folder(path);
  if (is_ours && !with_optimizer && read_saved_run(path).pending_steps > 0)
    refuse("{}: an unfinished epoch is only for --resume; name an epoch's folder", path.string());
  const StoredTensors tensors(path);
  // A model with fewer layers would find all its tensors, and score nonsense.
  for (const std::string& name : is_ours ? tensors.names() : std::vector<std::string>()) {
    const bool is_moment = name.ends_with(".moment1") || name.ends_with(".moment2");
    if (!is_moment && std::ranges::count(program.state, name, &StateInfo::name) == 0)
      refuse("{}: it has the tensor '{}', which this config's model lacks", path.string(), name);
  }
  load_state(tensors, program, shards, session, with_optimizer ? is_saved : is_of_model);
}

Snapshot snapshot_of(const std::string& name, const SavedRun& run, bool& has_published) {
  const auto publish = [&has_published, identity = run.run](const Path& target) {
    const Path folder = target.parent_path(), partial = partial_folder_of(target);
    if (!std::exchange(has_published, true) && !may_overwrite()) keep_other_runs_aside(folder, identity);
    // What else lies there is not ours to replace: PaddleRec saves to the same folders.
    std::error_code error;
    for (const auto& entry : fs::directory_iterator(target, error)) {
      if (!is_checkpoint_file(entry.path().filename()))
        fs::copy(entry, partial / entry.path().filename(),
                 fs::copy_options::recursive | fs::copy_options::copy_symlinks);
    }
    publish_folder(target);
    if (target.filename() != kUnfinishedEpoch && is_checkpoint_folder(folder / kUnfinishedEpoch))
      discard_folder(folder / kUnfinishedEpoch);
  };
  return {.name = name,
          .record = run,
          .parts = {{"model", is_of_model}, {"optimizer", is_of_optimizer}},
          .publish = publish};
}

}  // namespace scoria::rows
