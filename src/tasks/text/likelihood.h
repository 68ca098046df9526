#pragma once

// Scores of any language model, by the rules of lm-evaluation-harness.

#include "base/outcome.h"
#include "tasks/text/stored_model.h"

namespace scoria::text {

// Of a text file, or of the `text` in each row of one: the loss and the perplexities.
Outcome score_text(const StoredModel& model, const Path& file, Device& device);
// Of rows with a question, its choices and the right one: how often that is the likeliest.
Outcome score_choices(const StoredModel& model, const Path& file, Device& device);

}  // namespace scoria::text
