#include "train/checkpoint.h"

#include <algorithm>

#include "base/error.h"
#include "train/settings_json.h"

namespace scoria {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunProgress, losses, seconds, data_position, device)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord, settings, progress, tokenizer)

namespace {

constexpr const char* kVersion = "1";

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

void save_checkpoint(const Path& run, const RunRecord& record, std::vector<TensorSource> tensors) {
  write_safetensors(checkpoint_file(run), std::move(tensors),
                    {{"scoria.version", kVersion}, {"scoria.run", to_text(record)}});
}

Checkpoint::Checkpoint(const Path& run) : path_(find_checkpoint(run)), tensors_(path_) {
  const SafetensorsFile& file = tensors_.first_file();
  file.verify();
  const Metadata& metadata = file.metadata();
  if (!file.has_checksum() || !metadata.contains("scoria.version") || !metadata.contains("scoria.run")) {
    refuse("{}: damaged, or not a checkpoint that Scoria wrote; weights from elsewhere go to train --init",
           path_.string());
  }
  if (metadata.at("scoria.version") != kVersion) {
    refuse("{}: the checkpoint has format {}, from a newer Scoria; upgrade to open it", path_.string(),
           metadata.at("scoria.version"));
  }
  record_ = Json::parse(metadata.at("scoria.run"));
}

void Checkpoint::load(const Program& program, Session& session, const Shards& shards) const {
  if (record_.progress.step() == 0)
    refuse("{}: the run has saved no step yet; continue it with train --resume", path_.string());
  for (const Slot& slot : slots_of(program, session, {StateKind::parameter, StateKind::saved}))
    tensors_.load(slot, shards, session);
}

}  // namespace scoria
