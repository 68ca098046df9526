#include "rec/checkpoints.h"

#include <algorithm>

#include "base/console.h"
#include "base/formats.h"
#include "base/outputs.h"
#include "base/text.h"
#include "rec/adam.h"
#include "train/agreement.h"
#include "train/checkpoint.h"
#include "train/checkpoint_folders.h"
#include "train/language_model.h"

namespace scoria::rec {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BucketedAuc, positives, negatives)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossCurve, sums, run_length, steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EpochProgress, batches, samples, correct, losses, last_loss, seconds, aucs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedRun, run, sequence, model, data, settings, steps, pending_steps, epochs,
                                   best_epoch, curve, current, encoding, file_digests, batches_digest)

namespace {

namespace fs = std::filesystem;

bool is_checkpoint_name(const std::string& name) {
  return name == kUnfinishedEpoch || whole_number<int32_t>(name) >= 0;
}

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
         std::ssize(run.curve.sums) == ceil_div(run.curve.steps, run.curve.run_length) &&
         std::ranges::all_of(run.current.aucs, has_buckets);
}

// "model.safetensors", or among several ranks "model-00002-of-00008.safetensors".
std::string own_file_name(const std::string& stem) {
  const World& world = World::current();
  return stem + (world.size() == 1 ? "" : fmt::format("-{:05}-of-{:05}", world.rank(), world.size())) + ".safetensors";
}

// Every rank learns of a failure on any.
void on_all_ranks(const std::string& own_failure, const std::string& what) {
  const std::string failure = std::ranges::max(World::current().all_gather(own_failure), {}, &std::string::size);
  if (!failure.empty()) fail("{}: {}", what, failure);
}

}  // namespace

bool is_checkpoint_file(const std::string& name) {
  return name == kSavedRunFile ||
         ((name.starts_with("model") || name.starts_with("optimizer")) && name.ends_with(".safetensors"));
}

SavedRun read_saved_run(const Path& checkpoint) {
  const Path file = checkpoint / kSavedRunFile;
  try {
    Json record{{"encoding", Json::object()}, {"file_digests", Json::object()}, {"batches_digest", ""}};
    record.update(kRecCheckpointFormat.read(file));
    if (SavedRun run = record; is_whole(run)) return run;
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): refused below.
  }
  refuse("{}: damaged; move that folder away to use the others", file.string());
}

std::map<std::string, SavedRun> saved_runs_in(const Path& folder) {
  std::map<std::string, SavedRun> runs;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (is_checkpoint_name(name) && fs::exists(entry.path() / kSavedRunFile, error)) runs[name] = read_saved_run(entry);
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

void refuse_pickles_in(const Path& checkpoint) {
  if (std::error_code error; fs::exists(checkpoint / "rec.pdparams", error))
    refuse("{}: it has PaddlePaddle's pickles, which Scoria does not read; train the model here", checkpoint.string());
}

void load_checkpoint(const Path& path, const Program& program, const Shards& shards, Session& session,
                     bool with_optimizer) {
  std::error_code error;
  const bool is_ours = fs::exists(path / kSavedRunFile, error);
  if (!is_ours) refuse_pickles_in(path);
  if (is_ours && !with_optimizer && read_saved_run(path).pending_steps > 0)
    refuse("{}: an unfinished epoch is only for --resume; name an epoch's folder", path.string());
  const StoredTensors tensors(path);
  // A model with fewer layers would find all its tensors, and score nonsense.
  for (const std::string& name : is_ours ? tensors.names() : std::vector<std::string>()) {
    const bool is_moment = name.ends_with(".moment1") || name.ends_with(".moment2");
    if (!is_moment && std::ranges::count(program.state, name, &StateInfo::name) == 0)
      refuse("{}: it has the tensor '{}', which this config's model lacks", path.string(), name);
  }
  for (const StateInfo& state : program.state) {
    const auto slot = session.plan().state.find(state.name);
    if (slot != session.plan().state.end() && (is_of_model(state) || (with_optimizer && is_of_optimizer(state))))
      tensors.load(slot->second, shards, session);
  }
}

void save_gradients(const Path& folder, const Program& program, const Shards& shards, Session& session) {
  std::vector<TensorSource> tensors = own_tensors(
      program, shards, session, [](const StateInfo& state) { return state.name.starts_with(kAppliedPrefix); });
  Shards renamed;
  for (TensorSource& tensor : tensors) {
    const Shard& shard = shards.at(tensor.name);
    renamed[tensor.name.erase(0, kAppliedPrefix.size())] = shard;
  }
  make_directories(folder / "inputs");
  write_shards(folder / own_file_name("gradients"), tensors, renamed);
  std::vector<TensorSource> inputs;
  for (const auto& [name, slot] : session.plan().functions.at("micro_step").inputs)
    inputs.push_back(source_of(session, slot));
  if (is_first_rank()) write_safetensors(folder / "inputs" / "inputs.safetensors", inputs, {});
}

CheckpointWriter::CheckpointWriter(Path folder) : folder_(std::move(folder)) {
  const std::string obstacle = of_first_rank(!is_first_rank() ? "" : failure_of([&] {
    make_directories(folder_);
    if (!lock_.emplace(folder_ / ".lock", FileLock::Mode::try_once).held())
      refuse("{}: another run is saving here; choose another runner.model_save_path", folder_.string());
    remove_leftovers(folder_, is_checkpoint_name);
    for (const auto& [name, run] : saved_runs_in(folder_)) sequence_ = std::max(sequence_, run.sequence);
  }));
  if (!obstacle.empty()) refuse("{}", obstacle);
}

void CheckpointWriter::save(const std::string& name, SavedRun run, const Program& program, const Shards& shards,
                            Session& session) {
  const Path partial = partial_folder_of(folder_ / name);
  run.sequence = ++sequence_;
  const std::string what = (folder_ / name).string() + " was not saved";
  try {
    on_all_ranks(failure_of([&] {
                   make_directories(partial);
                   write_shards(partial / own_file_name("model"), own_tensors(program, shards, session, is_of_model),
                                shards);
                   write_shards(partial / own_file_name("optimizer"),
                                own_tensors(program, shards, session, is_of_optimizer), shards);
                 }),
                 what);
    on_all_ranks(is_first_rank() ? failure_of([&] { publish(name, run); }) : "", what);
  } catch (const Error&) {
    if (std::error_code error; is_first_rank()) fs::remove_all(partial, error);
    throw;
  }
}

// Only checkpoints move, since the folder may hold anything else, the data too. The latest moves last, so that after
// a kill its run can still be resumed; the next call then finishes the move.
void CheckpointWriter::keep_other_runs_aside(const std::string& run) const {
  const Path gathered = folder_ / "scoria-run";
  const auto is_stored = [](const Path& file) { return is_checkpoint_file(file.filename()); };
  const auto entries_of = [](const Path& folder) { return std::vector<Path>(fs::directory_iterator(folder), {}); };
  const std::map<std::string, SavedRun> saved = saved_runs_in(folder_);
  std::multimap<int64_t, Path> others;  // By sequence.
  for (const Path& path : entries_of(folder_)) {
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

void CheckpointWriter::publish(const std::string& name, const SavedRun& run) {
  const Path target = folder_ / name, partial = partial_folder_of(target);
  if (std::distance(fs::directory_iterator(partial), {}) != int64_t{2} * World::current().size())
    fail("some ranks' files are missing; all nodes must share the folder");
  write_file(partial / kSavedRunFile, kRecCheckpointFormat.stamped(run));
  if (!std::exchange(has_published_, true) && !may_overwrite()) keep_other_runs_aside(run.run);
  // What else lies there is not ours to replace: PaddleRec saves to the same folders.
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(target, error)) {
    if (!is_checkpoint_file(entry.path().filename()))
      fs::copy(entry, partial / entry.path().filename(), fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  }
  publish_folder(target);
  if (name != kUnfinishedEpoch && fs::exists(folder_ / kUnfinishedEpoch / kSavedRunFile))
    discard_folder(folder_ / kUnfinishedEpoch);
}

}  // namespace scoria::rec
