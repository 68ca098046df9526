#pragma once

#include "base/outcome.h"
#include "data/tokenizer.h"
#include "engine/runtime/session.h"
#include "train/settings.h"

namespace scoria {

struct SampleOptions {
  std::string prompt;
  int64_t tokens = 100, seed = 42;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> temperature;  // 0 takes the likeliest token.
  double repetition_penalty = 1;      // As in transformers.
  std::string logits_file;            // For those that each token was drawn from.
  // With these, the model frames its own text: it may draw special tokens, and ends at one of these. Without them, as
  // for a recipe, it continues one document.
  std::optional<std::vector<int32_t>> end_tokens;
};

// Also refuses a `logits_file` that must not be replaced.
void check(const SampleOptions& options);
// The function that `sample_text` needs planned: the one with a cache, if the recipe has that.
std::string sampling_function(const Program& program);
Outcome sample_text(Session& session, const RunSettings& settings, const Tokenizer& tokenizer,
                    const SampleOptions& options);

}  // namespace scoria
