#pragma once

#include "data/rows.h"
#include "engine/runtime/session.h"

namespace scoria::rows {

// Sets a function's inputs to this rank's rows of a batch of `rows`.
void feed_batch(const RowBatch& batch, int64_t rows, Session& session, const std::string& function);

}  // namespace scoria::rows
