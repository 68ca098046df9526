#pragma once

// What a run prints, in autoresearch's formats.

#include "data/packer.h"
#include "train/settings_json.h"

namespace scoria {

// The facts that must be equal before two results are compared, and `key`, a digest of them.
Json conditions_of(const RunSettings& settings, const Corpus& corpus, Part held_out, const std::string& device);

// Each one's value in this run, in its own type.
Json hyperparameters_of(const Program& program);

// From a step's event.
std::string progress_line(const Json& step);
// The nine lines, from a result.
std::string summary(const Json& result);

}  // namespace scoria
