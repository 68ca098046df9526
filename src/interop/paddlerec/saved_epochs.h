#pragma once

#include "interop/paddlerec/setup.h"
#include "tasks/rows/checkpoints.h"

namespace scoria::paddlerec {

// That scoring reads.
Path folder_of_epochs(const Config& config);
// By name. Refuses a folder with none.
std::map<std::string, SavedRun> saved_epochs_in(const Path& folder);
// Those of the config's range. With no range, the best on the validation rows, or else all of the last run.
std::vector<int64_t> epochs_to_score(const Config& config, const Path& folder,
                                     const std::map<std::string, SavedRun>& saved);

}  // namespace scoria::paddlerec
