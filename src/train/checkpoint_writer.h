#pragma once

#include <future>

#include "train/checkpoint.h"
#include "train/run_spec.h"

namespace scoria::inline train {

// What a task wants saved. The two hooks run on the first rank, once every rank has written its part.
struct Snapshot {
  struct Part {
    std::string stem;  // Of each rank's file.
    StateFilter has;
  };

  std::string name;  // Of its folder, or with `is_one_file` of that file.
  Json record;
  std::vector<Part> parts;
  bool is_one_file = false;         // Only if the first rank has all of the state.
  std::optional<DType> float_type;  // By default, each tensor's own.
  std::function<void(const Path& partial, Json& record)> complete;
  std::function<void(const Path& checkpoint)> publish;  // Ends with publish_folder, unless it is one file.
};

// "model.safetensors", or among several ranks "model-00002-of-00008.safetensors". Those named "rank" always have
// numbers.
std::string own_file_name(const std::string& stem);

// A kill at any moment leaves each checkpoint whole or absent. All ranks call each method together.
class CheckpointWriter {
 public:
  struct Saved {
    int64_t step;
    Path path;
    std::string failure;
  };

  // Takes the folder for this run alone, and tidies up after a kill. `is_ours` takes a checkpoint's name.
  CheckpointWriter(const Saving& saving, const std::function<bool(const std::string&)>& is_ours);

  // Refuses a folder that only some ranks see.
  void require_shared_folder() const;
  // The one before must have been committed. With `is_async`, it returns once the tensors are copied.
  void begin(int64_t step, Snapshot snapshot, std::vector<std::vector<TensorSource>> parts, const Shards& shards,
             bool is_async);
  // Makes the checkpoint visible, if one is begun and every rank has written its files. With `waits`, it sees to that.
  std::optional<Saved> commit(bool waits);

 private:
  void publish(const Path& checkpoint);

  Path folder_;
  std::optional<FileLock> lock_;
  int64_t step_ = 0;
  std::optional<Snapshot> pending_;
  std::future<std::string> writing_;  // Gives the failure, if any.
};

// Where a checkpoint is written before it is published.
inline Path partial_folder_of(Path checkpoint) { return checkpoint.concat(".partial"); }

// Gives the partial folder its name, in place of any that had it.
void publish_folder(const Path& checkpoint);
void discard_folder(const Path& checkpoint);

}  // namespace scoria::inline train
