#include "interop/torchtitan/step_folders.h"

#include <ranges>

#include "base/console.h"
#include "base/hash.h"
#include "base/outputs.h"
#include "base/text.h"
#include "interop/huggingface/model_files.h"
#include "interop/torchtitan/checkpoint_record.h"
#include "train/agreement.h"
#include "train/checkpoint_writer.h"

namespace scoria::torchtitan {
namespace {

namespace fs = std::filesystem;
using namespace huggingface;

// What lies beside the weights of a checkpoint whose record lists no files.
constexpr std::array kUnlistedFiles{"config.json", "tokenizer.json", "tokenizer.tiktoken", "tokenizer_config.json"};

std::vector<Path> entries_of(const Path& folder) { return {fs::directory_iterator(folder), fs::directory_iterator()}; }

// PyTorch's count too, so that a job refuses them and does not start afresh beside them.
bool holds_checkpoint(const Path& folder) {
  std::error_code error;
  return fs::exists(folder / kCheckpointRecord, error) || fs::exists(folder / ".metadata", error) ||
         std::ranges::any_of(model_files_in(folder), [](const Path& file) { return is_weights_file(file.filename()); });
}

// To the place where their owner left them.
void return_other_files(const Path& aside, const Path& step) {
  if (holds_checkpoint(aside) && !fs::exists(aside / kCheckpointRecord)) return;
  const std::vector<Path> of_model = model_files_in(aside);
  for (const Path& entry : entries_of(aside)) {
    if (entry.filename() == kCheckpointRecord || std::ranges::count(of_model, entry) > 0) continue;
    make_directories(step);
    fs::rename(entry, step / entry.filename());
  }
  if (fs::is_empty(aside)) fs::remove(aside);
}

void remove_own_files(const Path& step) {
  std::optional<SavedProgress> saved;
  // What cannot be read cannot say which files are its own.
  if (!failure_of([&] { saved = progress_in(step); }).empty()) return;
  std::vector<Path> own = model_files_in(step);
  std::erase_if(own, [&](const Path& file) {
    if (is_weights_file(file.filename())) return false;
    if (!saved->digests) return std::ranges::count(kUnlistedFiles, file.filename()) == 0;
    const auto written = saved->digests->find(file.filename());
    return written == saved->digests->end() || written->second != digest(read_file(file));
  });
  // It goes last, so that after a kill the next pruning ends the work.
  own.push_back(step / kCheckpointRecord);
  if (own.size() == entries_of(step).size()) return discard_folder(step);
  for (const Path& file : own) fs::remove(file);
}

}  // namespace

Path step_folder(const Path& folder, int64_t step) { return folder / fmt::format("{}{}", kStepPrefix, step); }

std::map<int64_t, Path> checkpoints_in(const Path& folder) {
  std::map<int64_t, Path> found;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    const auto step =
        name.starts_with(kStepPrefix) ? whole_number<int64_t>(name.substr(kStepPrefix.size())) : std::nullopt;
    if (step && holds_checkpoint(entry)) found[*step] = entry;
  }
  return found;
}

// A rollback by 0.1.0 left the abandoned steps in place. They are older than a lower step, whose losses they lack.
Path latest_of(const std::map<int64_t, Path>& checkpoints) {
  const auto saved_at = [](const Path& step) {
    std::error_code error;
    return fs::last_write_time(step / kCheckpointRecord, error);
  };
  const auto losses_of = [](const Path& step) {
    std::vector<double> losses;
    failure_of([&] { losses = progress_in(step).value_or(SavedProgress()).losses; });
    return losses;
  };
  Path latest = checkpoints.rbegin()->second;
  for (const Path& lower : checkpoints | std::views::values | std::views::reverse) {
    if (saved_at(lower) <= saved_at(latest)) continue;
    const std::vector<double> own = losses_of(lower), later = losses_of(latest);
    const auto [in_own, in_later] = std::ranges::mismatch(own, later);
    if (in_own != own.end() && in_later != later.end()) latest = lower;
  }
  return latest;
}

std::optional<Path> find_saved_model(const Path& path) {
  std::optional<Path> found = is_model_folder(path) ? std::optional(path) : std::nullopt;
  for (const Path& folder : {path, path / "checkpoint"}) {
    if (const std::map<int64_t, Path> saved = checkpoints_in(folder); !found && !saved.empty())
      found = latest_of(saved);
  }
  if (found) progress_in(*found);
  return found;
}

void publish_step(const Path& folder, int64_t step, int64_t continued) {
  const Path target = step_folder(folder, step);
  std::map<int64_t, Path> in_the_way = checkpoints_in(folder);
  in_the_way.erase(in_the_way.begin(), in_the_way.upper_bound(continued));
  if (fs::exists(target)) in_the_way[step] = target;
  std::vector<std::pair<Path, Path>> moved;
  // From the last, so that a kill leaves one unbroken line.
  for (; !in_the_way.empty(); in_the_way.erase(std::prev(in_the_way.end()))) {
    const Path& place = in_the_way.rbegin()->second;
    moved.emplace_back(keep_aside(place), place);
  }
  publish_folder(target);
  for (const auto& [aside, place] : moved) {
    return_other_files(aside, place);
    if (fs::exists(aside)) note("{} was of an earlier line of training, and is now {}", place.string(), aside.string());
  }
}

void prune_steps(const Path& folder, int64_t step, int64_t kept) {
  std::map<int64_t, Path> own = checkpoints_in(folder);
  // Another program's checkpoints are not ours to remove.
  std::erase_if(own,
                [&](const auto& entry) { return entry.first > step || !fs::exists(entry.second / kCheckpointRecord); });
  for (; std::ssize(own) > kept; own.erase(own.begin())) remove_own_files(own.begin()->second);
}

}  // namespace scoria::torchtitan
