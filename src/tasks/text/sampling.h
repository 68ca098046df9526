#pragma once

#include "base/outcome.h"
#include "data/tokenizer.h"
#include "engine/runtime/session.h"
#include "tasks/text/settings.h"

namespace scoria::text {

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
// What `sample_text` needs planned. A recording has one of them.
inline std::vector<std::string> sampling_functions() { return {"decode", "next_token"}; }

Outcome sample_text(Session& session, const RunSettings& settings, const Tokenizer& tokenizer,
                    const SampleOptions& options);

}  // namespace scoria::text
