#pragma once

#include <random>

#include "tasks/text/sampling.h"

namespace scoria::text {

// The token that follows `so_far`. Ids that only pad the model's vocabulary are never drawn.
int32_t draw(std::span<const float> logits, std::span<const int32_t> so_far, const Tokenizer& tokenizer,
             const SampleOptions& options, std::mt19937_64& random);

}  // namespace scoria::text
