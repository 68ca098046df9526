#pragma once

// Checks that a score was earned. Each gives the fault in one line, or nothing.

#include "data/corpus.h"
#include "engine/runtime/session.h"
#include "tasks/text/settings.h"

namespace scoria::text {

std::string find_training_in_evaluation(const Program& program);

// Whether a prediction moves when later tokens or other rows do. It needs trained weights, since a new model's
// attention often has no output.
std::string find_leak(Session& session, const Corpus& corpus, const RunSettings& settings);

}  // namespace scoria::text
