#pragma once

#include "base/json.h"
#include "train/settings.h"

namespace scoria {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecipeSource, path, files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Float8Choice, scaling, exceptions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunSettings, recipe, hypers, profile, precision, small_run, vocab, seq_len,
                                   batch_size, total_batch_size, eval_tokens, seed, steps, time_budget, data,
                                   corpus_digest, init, float8)

}  // namespace scoria
