#pragma once

#include <nlohmann/json.hpp>

#include "train/settings.h"

namespace scoria {

// Keeps keys in the order they were added.
using Json = nlohmann::ordered_json;

// Text that is not UTF-8, as in a file's name, becomes U+FFFD.
inline std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RecipeSource, path, files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunSettings, recipe, hypers, profile, precision, small_run, vocab, seq_len,
                                   batch_size, total_batch_size, eval_tokens, seed, steps, time_budget, data,
                                   corpus_digest, init)

}  // namespace scoria
