#pragma once

// What can be done with a run's checkpoint.

#include "base/outcome.h"
#include "data/packer.h"
#include "tasks/text/run_folder.h"
#include "tasks/text/stored_model.h"

namespace scoria::text {

class TrainedModel {
 public:
  // `precision` is a value of --precision; auto keeps the run's.
  TrainedModel(const Path& run, const std::string& precision, Device& device);

  // An empty `data` is the run's own corpus.
  Outcome evaluate(const Path& data, std::optional<int64_t> eval_tokens, Part held_out);
  StoredModel stored() const;
  Outcome export_to(const Path& folder);

 private:
  Session load(Use use, const std::vector<std::string>& functions);

  Path run_;
  RunCheckpoint checkpoint_;
  RunSettings settings_;
  Device& device_;
  Program program_;
};

// For base/outputs.h.
std::string role_of_run_export(const Path& run);
Outcome outcome_of_export(const std::vector<Path>& files);

}  // namespace scoria::text
