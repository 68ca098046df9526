#pragma once

// Shapes are fixed when a model is compiled, and histories are seldom full. So a model that masks them is recorded for
// a ladder of lengths, as "micro_step.8" and so on. A run compiles the rungs that its data needs, and each batch takes
// the shortest that holds it.

#include "data/rows.h"
#include "engine/compiler/plan.h"

namespace scoria::rows {

// The rungs below the histories' own length. None unless they all have one.
std::vector<int> shorter_lengths(const RowShape& shape);
std::string suffix_for(int length);

// The forms of `function` that are worth compiling, by the first batches of `source`.
std::vector<std::string> functions_for(const std::string& function, const RowShape& shape, BatchSource& source);

// Cuts the batch's ids down for the shortest form of `function` that the plan has and that holds them. Gives its
// suffix.
std::string fit_histories(RowBatch& batch, const RowShape& shape, const Plan& plan, const std::string& function);

}  // namespace scoria::rows
