#include "train/checkpoint.h"

#include <scoria/recipe.h>

#include <algorithm>

#include "base/error.h"
#include "base/formats.h"
#include "base/text.h"
#include "train/settings_json.h"

namespace scoria {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunProgress, losses, seconds, data_position, device)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord, settings, progress, tokenizer)

namespace {

Path find_checkpoint(const Path& run) {
  std::error_code error;
  Path file = std::filesystem::is_directory(run, error) ? checkpoint_file(run) : run;
  if (!std::filesystem::exists(file, error))
    refuse("{}: there is no checkpoint here; name the folder that train wrote", run.string());
  return file;
}

}  // namespace

Path checkpoint_file(const Path& run) { return run / "checkpoint.safetensors"; }

std::vector<Slot> slots_of(const Program& program, const Session& session, std::initializer_list<StateKind> kinds) {
  std::vector<Slot> slots;
  for (const StateInfo& state : program.state) {
    const auto slot = session.plan().state.find(state.name);
    if (slot != session.plan().state.end() && std::ranges::find(kinds, state.kind) != kinds.end())
      slots.push_back(slot->second);
  }
  return slots;
}

std::vector<TensorSource> own_tensors(const Program& program, const Shards& shards, Session& session,
                                      const std::function<bool(const StateInfo&)>& is_wanted) {
  std::vector<TensorSource> tensors;
  for (const StateInfo& state : program.state) {
    const auto slot = session.plan().state.find(state.name);
    if (slot != session.plan().state.end() && is_wanted(state) && shards.at(state.name).is_primary)
      tensors.push_back(source_of(session, slot->second));
  }
  return tensors;
}

void save_checkpoint(const Path& run, const RunRecord& record, std::vector<TensorSource> tensors) {
  write_safetensors(checkpoint_file(run), std::move(tensors),
                    {{"scoria.format", std::to_string(kCheckpointFormat.number)},
                     {"scoria.recipe_api", std::to_string(kRecipeApiVersion)},
                     {"scoria.run", to_text(record)}});
}

Checkpoint::Checkpoint(const Path& run) : path_(find_checkpoint(run)), tensors_(path_) {
  const SafetensorsFile& file = tensors_.first_file();
  file.verify();
  const Metadata& metadata = file.metadata();
  const auto number = [&](const char* key) {
    return metadata.contains(key) ? whole_number<int64_t>(metadata.at(key)) : std::nullopt;
  };
  // Some checkpoints of format 1 have the second key.
  const std::optional<int64_t> format = number(metadata.contains("scoria.format") ? "scoria.format" : "scoria.version");
  kCheckpointFormat.check(path_, format.value_or(0));
  if (!file.has_checksum() || !format || !metadata.contains("scoria.run")) {
    refuse("{}: damaged, or not a checkpoint that Scoria wrote; weights from elsewhere go to train --init",
           path_.string());
  }
  if (number("scoria.recipe_api") > kRecipeApiVersion) {
    refuse("{}: its recipe is for version {} of the API, from a newer Scoria; this one has {}, so upgrade it",
           path_.string(), *number("scoria.recipe_api"), kRecipeApiVersion);
  }
  try {
    Json stored = parse_json(metadata.at("scoria.run"));
    stored.at("settings").emplace("float8", Float8Choice());  // That key is optional.
    record_ = stored;
  } catch (const Json::exception& error) {
    refuse("{}: damaged: {}", path_.string(), cause_of(error));
  }
}

void Checkpoint::load(const Program& program, Session& session, const Shards& shards) const {
  if (record_.progress.step() == 0)
    refuse("{}: the run has saved no step yet; continue it with train --resume", path_.string());
  for (const Slot& slot : slots_of(program, session, {StateKind::parameter, StateKind::saved}))
    tensors_.load(slot, shards, session);
}

}  // namespace scoria
