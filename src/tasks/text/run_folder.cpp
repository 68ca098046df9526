#include "tasks/text/run_folder.h"

#include "base/environment.h"
#include "base/outputs.h"
#include "train/events.h"
#include "train/merging.h"

namespace scoria::text {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunSettings, recipe, hypers, profile, precision, small_run, vocab, seq_len,
                                   batch_size, total_batch_size, eval_tokens, seed, steps, time_budget, data,
                                   corpus_digest, init, float8, adapters)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunProgress, losses, seconds, data_position, device, phase_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord, settings, progress, tokenizer)

namespace {

namespace fs = std::filesystem;

RunRecord read_run(const Path& checkpoint) {
  return read_record(checkpoint, "its record cannot be read", [](Json stored) {
    stored.at("settings").emplace("float8", Float8Choice());  // These two keys are optional.
    stored.at("settings").emplace("adapters", Adapters());
    if (!stored.contains("progress")) stored["progress"] = RunProgress{stored.at("losses")};  // As in a job's.
    stored.at("progress").emplace("phase_steps", Json::array());
    return std::optional(stored.get<RunRecord>());
  });
}

Path find_checkpoint(const Path& run) {
  std::error_code error;
  Path found = fs::is_directory(run, error) && !is_checkpoint_folder(run) ? checkpoint_in(run) : run;
  if (!fs::exists(found, error))
    refuse("{}: there is no checkpoint here; name the folder that train wrote", run.string());
  return found;
}

}  // namespace

Path choose_run_folder(const Path& out, bool resume) {
  if (!out.empty()) return out;
  if (!resume) return new_run_folder();
  std::error_code error;
  std::map<fs::file_time_type, Path> runs;
  for (const auto& entry : fs::directory_iterator(kRunsFolder, error)) {
    if (const Path saved = checkpoint_in(entry); !saved.empty()) runs[fs::last_write_time(saved)] = entry;
  }
  if (runs.empty()) refuse("--resume: there is no run under ./runs; name one with --out");
  return runs.rbegin()->second;
}

void require_no_foreign_results(const Path& folder) {
  if (holds_events(folder / "events.jsonl")) return;
  for (const char* name : {"events.jsonl", "result.json", "trace.json", "inspected.safetensors"})
    require_replaceable(folder / name, "run");
}

Json json_of(const RunRecord& record) { return record; }

Path checkpoint_in(const Path& run) {
  std::vector<Path> found;
  // The last is there for a moment while a folder is replaced, and after a kill in that moment.
  for (const Path& path :
       {checkpoint_file(run), sharded_checkpoint(run), sharded_checkpoint(run).concat(".replaced")}) {
    std::error_code error;
    if (path == checkpoint_file(run) ? fs::exists(path, error) : is_checkpoint_folder(path)) found.push_back(path);
  }
  if (found.size() < 2) return found.empty() ? Path() : found[0];
  return std::ranges::max(found, {}, [](const Path& path) { return read_run(path).progress.step(); });
}

RunCheckpoint::RunCheckpoint(const Path& run) : path(find_checkpoint(run)), record(read_run(path)), tensors(path) {}

const StoredTensors& RunCheckpoint::trained() const {
  if (record.progress.step() == 0 && tensors.names().empty())
    refuse("{}: the run has saved no step yet; continue it with train --resume", path.string());
  return tensors;
}

bool holds_recipe(const Path& checkpoint_folder) {
  return is_checkpoint_folder(checkpoint_folder) &&
         read_record(checkpoint_folder, "choose another checkpoint",
                     [](const Json& stored) { return std::optional(stored.contains("tokenizer")); });
}

}  // namespace scoria::text
