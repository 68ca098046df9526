#pragma once

// What `train --init` checks: weights mean something only in the model, and with the tokenizer, that they came from.

#include "data/tokenizer.h"
#include "train/stored_tensors.h"

namespace scoria::text {

// For an export's weights, so that they can be checked when they travel alone.
Metadata identity_of(const Tokenizer& tokenizer);

// Missing tensors and other shapes are refused later, by loading.
void require_fit_to_start_from(const Path& weights, const Program& program, const Tokenizer& tokenizer,
                               const Adapters& adapters);

}  // namespace scoria::text
