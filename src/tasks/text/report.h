#pragma once

// What a run prints, in autoresearch's formats.

#include "data/packer.h"
#include "tasks/text/settings.h"
#include "train/events.h"

namespace scoria::text {

// The facts that must be equal before two results are compared, and `key`, a digest of them.
Json conditions_of(const RunSettings& settings, const Corpus& corpus, Part held_out, const std::string& device);

// Each one's value in this run, in its own type.
Json hyperparameters_of(const Program& program);

// Prints a line for the steps, now and then unless it can be redrawn.
View progress_view();
// The nine lines, from a result.
std::string summary(const Json& result);

}  // namespace scoria::text
