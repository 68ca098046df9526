#pragma once

#include "engine/runtime/session.h"
#include "tasks/synthetic/recording.h"

namespace scoria::synthetic {

// Writes this rank's rows of each synthetic input. They depend on the seed, the name and the place in the whole batch.
void fill_inputs(const RecordedWorkload& workload, int64_t seed, Session& session);

}  // namespace scoria::synthetic
