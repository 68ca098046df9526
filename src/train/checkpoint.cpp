#include "train/checkpoint.h"

#include <scoria/model.h>

#include "base/formats.h"
#include "base/text.h"

namespace scoria::inline train {
namespace {

constexpr const char *kFormatKey = "scoria.format", *kApiKey = "scoria.recipe_api", *kRecordKey = "scoria.run";

Json record_in_header(const Path& path) {
  const SafetensorsFile file(path);
  file.verify();
  const Metadata& metadata = file.metadata();
  const auto number = [&](const char* key) {
    return metadata.contains(key) ? whole_number<int64_t>(metadata.at(key)) : std::nullopt;
  };
  // Some checkpoints of format 1 have the second key.
  const std::optional<int64_t> format = number(metadata.contains(kFormatKey) ? kFormatKey : "scoria.version");
  kCheckpointFormat.check(path, format.value_or(0));
  if (!file.has_checksum() || !format || !has_record(file))
    refuse("{}: damaged, or not a checkpoint that Scoria wrote; weights from elsewhere go to train --init",
           path.string());
  Json record = parse_json(metadata.at(kRecordKey));
  record["recipe_api"] = number(kApiKey).value_or(1);
  return record;
}

}  // namespace

bool is_checkpoint_folder(const Path& folder) {
  std::error_code error;
  return std::filesystem::exists(folder / kCheckpointRecord, error);
}

Json read_record(const Path& checkpoint) {
  const Json record = is_checkpoint_folder(checkpoint) ? kCheckpointFormat.read(checkpoint / kCheckpointRecord)
                                                       : record_in_header(checkpoint);
  if (const int64_t version = record.value("recipe_api", int64_t{1}); version > kRecipeApiVersion) {
    refuse("{}: its recipe is for version {} of the API, from a newer Scoria; this one has {}, so upgrade it",
           checkpoint.string(), version, kRecipeApiVersion);
  }
  return record;
}

bool has_record(const SafetensorsFile& file) { return file.metadata().contains(kRecordKey); }

void write_record(const Path& folder, Json record) {
  record["recipe_api"] = kRecipeApiVersion;
  write_file(folder / kCheckpointRecord, kCheckpointFormat.stamped(record));
}

void write_checkpoint_file(const Path& file, std::vector<TensorSource> tensors, const Json& record) {
  write_safetensors(file, std::move(tensors),
                    {{kFormatKey, std::to_string(kCheckpointFormat.number)},
                     {kApiKey, std::to_string(kRecipeApiVersion)},
                     {kRecordKey, to_text(record)}});
}

std::vector<TensorSource> own_tensors(const Program& program, const Shards& shards, Session& session,
                                      const StateFilter& is_wanted) {
  std::vector<TensorSource> tensors;
  for (const StateInfo& state : program.state) {
    const auto slot = session.plan().state.find(state.name);
    if (slot != session.plan().state.end() && is_wanted(state) && (shards.empty() || shards.at(state.name).is_primary))
      tensors.push_back(source_of(session, slot->second));
  }
  return tensors;
}

void load_state(const StoredTensors& tensors, const Program& program, const Shards& shards, Session& session,
                const StateFilter& is_wanted) {
  for (const StateInfo& state : program.state) {
    const auto slot = session.plan().state.find(state.name);
    if (slot != session.plan().state.end() && is_wanted(state)) tensors.load(slot->second, shards, session);
  }
}

}  // namespace scoria::inline train
