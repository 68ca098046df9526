#pragma once

// What gives a checkpoint's weights their meaning, and the checks that a config agrees with it.

#include "interop/paddlerec/setup.h"
#include "tasks/rows/checkpoints.h"

namespace scoria::paddlerec {

// All that decides a run's result, besides its rows.
Json deciding_settings(const Setup& setup);
// How that part's values become ids and dense values, as far as can be told.
Json encoding_of_rows(const Setup& setup, Part part);

// Adds the saved run's hyperparameters where the config names none.
ModelOptions completed_by(const SavedRun& saved, ModelOptions options);

// Each refuses with the differences. `place` is where the run was saved.
void require_same_model(const Path& place, const SavedRun& saved, const Setup& setup);
void require_fit_to_score(const Path& place, const SavedRun& saved, const Setup& setup);
void require_fit_to_start_from(const Path& place, const SavedRun& saved, const Setup& setup);
void require_fit_to_resume(const Path& place, const SavedRun& saved, const Setup& setup);
void require_validation_like_training(const Setup& setup);

}  // namespace scoria::paddlerec
