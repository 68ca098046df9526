#pragma once

#include "train/settings.h"
#include "train/stored_tensors.h"

namespace scoria {

struct RunProgress {
  std::vector<double> losses;  // One a step.
  double seconds = 0;          // That count against the budget.
  std::string data_position;
  std::string device;  // Bits repeat only on the same one.

  int64_t step() const { return std::ssize(losses); }
};

struct RunRecord {
  RunSettings settings;
  RunProgress progress;
  std::string tokenizer;
};

Path checkpoint_file(const Path& run);

// The state of the given kinds that the session's plan has.
std::vector<Slot> slots_of(const Program& program, const Session& session, std::initializer_list<StateKind> kinds);
// This rank's part of the wanted state. Of a part that several ranks hold, one gives it.
std::vector<TensorSource> own_tensors(const Program& program, const Shards& shards, Session& session,
                                      const std::function<bool(const StateInfo&)>& is_wanted);

// Before the first step it needs no tensors, since the settings determine them.
void save_checkpoint(const Path& run, const RunRecord& record, std::vector<TensorSource> tensors);

class Checkpoint {
 public:
  // A run's folder, or its checkpoint file. Refuses one that is missing, damaged or from a newer release.
  explicit Checkpoint(const Path& run);

  const RunRecord& record() const { return record_; }
  void load(const Program& program, Session& session, const Shards& shards = {}) const;

 private:
  Path path_;
  StoredTensors tensors_;
  RunRecord record_;
};

}  // namespace scoria
