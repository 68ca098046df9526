#pragma once

// A job checkpoint's checkpoint.json, whose keys docs/pretraining.md gives.

#include <map>
#include <optional>
#include <vector>

#include "train/checkpoint.h"

namespace scoria::torchtitan {

// How a job made a corpus of its text. To find its place again, it must make the same one.
enum class DataRule : uint8_t {
  every_file,  // Of checkpoints that name no rule: no splits, a twentieth held out, and the tokenizer's file alone.
  whole_split,
  held_out,  // The training split, but for the documents that validation takes.
};

struct JobProgress {
  int64_t step = 0;
  int64_t data_position = 0;  // In tokens of the stream, whatever the layout.
  std::string corpus;         // The stream's digest.
  std::vector<double> losses, grad_norms;
  DataRule data_rule = DataRule::every_file;
  std::optional<std::string> initial;  // Where the first weights lay. Empty if they were random; nothing if unknown.
};

struct SavedProgress : JobProgress {
  bool is_model_only = false;
  std::optional<std::map<std::string, std::string>> digests;  // Of the files beside the weights, by name.
};

// Nothing for weights from elsewhere. Refuses a record that is damaged or from a newer release.
std::optional<SavedProgress> progress_in(const Path& checkpoint);
// Without the digests.
Json json_of(const JobProgress& progress, bool is_model_only);

}  // namespace scoria::torchtitan
