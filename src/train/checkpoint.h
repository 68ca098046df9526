#pragma once

// A checkpoint of any run is a record in JSON, and tensors in safetensors files. As a folder, it has the record in a
// file of its own, and each rank's parts in others. As one file, it has the record in its header. Beside "format" and
// "recipe_api", the record's keys are its task's.

#include "base/error.h"
#include "base/json.h"
#include "train/stored_tensors.h"

namespace scoria::inline train {

constexpr const char* kCheckpointRecord = "checkpoint.json";

// Whether a folder has a record.
bool is_checkpoint_folder(const Path& folder);

// Of a checkpoint's folder or file. Refuses one from a newer release, and may throw Json::exception.
Json read_record(const Path& checkpoint);
// The same, as the type that `parse` gives. If that gives nothing or throws, it refuses the checkpoint as damaged.
template <class Parse>
auto read_record(const Path& checkpoint, const char* remedy, Parse parse) {
  try {
    if (auto parsed = parse(read_record(checkpoint))) return std::move(*parsed);
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): refused below.
  }
  refuse("{}: damaged; {}", (is_checkpoint_folder(checkpoint) ? checkpoint / kCheckpointRecord : checkpoint).string(),
         remedy);
}
// Whether a safetensors file has one.
bool has_record(const SafetensorsFile& file);

void write_record(const Path& folder, Json record);
// A whole checkpoint as one file.
void write_checkpoint_file(const Path& file, std::vector<TensorSource> tensors, const Json& record);

using StateFilter = std::function<bool(const StateInfo&)>;
inline bool is_parameter(const StateInfo& state) { return state.kind == StateKind::parameter; }
inline bool is_saved(const StateInfo& state) { return state.kind != StateKind::temporary; }

// This rank's part of the wanted state. Of a part that several ranks hold, one gives it.
std::vector<TensorSource> own_tensors(const Program& program, const Shards& shards, Session& session,
                                      const StateFilter& is_wanted);
// Of the wanted state, what the session's plan has.
void load_state(const StoredTensors& tensors, const Program& program, const Shards& shards, Session& session,
                const StateFilter& is_wanted);

}  // namespace scoria::inline train
