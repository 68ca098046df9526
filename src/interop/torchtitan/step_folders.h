#pragma once

// The folders step-N of a job. Users put exports and notes in them, which outlast the checkpoint.

#include <map>
#include <optional>

#include "base/files.h"

namespace scoria::torchtitan {

constexpr std::string_view kStepPrefix = "step-";

Path step_folder(const Path& folder, int64_t step);
// Those that are complete, by step.
std::map<int64_t, Path> checkpoints_in(const Path& folder);
// The end of the line of training that was continued last. There must be some.
Path latest_of(const std::map<int64_t, Path>& checkpoints);

// A model's folder itself, or the latest checkpoint under a job's dump or checkpoint folder.
std::optional<Path> find_saved_model(const Path& path);

// Gives the step's partial folder its name. Checkpoints after `continued` are of a line of training that this one has
// left, and are kept aside.
void publish_step(const Path& folder, int64_t step, int64_t continued);
// Deletes all but the latest `kept` up to `step`, and of those only what a job wrote and is unchanged since.
void prune_steps(const Path& folder, int64_t step, int64_t kept);

}  // namespace scoria::torchtitan
