#pragma once

#include "base/outcome.h"
#include "tasks/text/stored_model.h"

namespace scoria::text {

struct SampleOptions {
  std::string prompt;
  std::string prompts_file;  // In its place: a row or a line for each.
  bool is_chat = false;      // A prompt is then a user's message.
  std::string system;
  int64_t tokens = 100, seed = 42, batch_size = 16;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> temperature;  // 0 takes the likeliest token.
  double repetition_penalty = 1;      // As in transformers.
  std::vector<std::string> stops;     // Texts that end a completion, and are no part of it.
  std::string logits_file;            // For those that each token was drawn from.
  bool streams = false;               // Prints one prompt's text as it grows, and leaves it out of the outcome.
  bool is_timed = false;
  // With these, the model frames its own text: it may draw special tokens, and ends at one of these. Without them, as
  // for a recipe, it continues one document.
  std::optional<std::vector<int32_t>> end_tokens;
};

// Also refuses a `logits_file` that must not be replaced.
void check(const SampleOptions& options);

Outcome sample_text(const StoredModel& model, SampleOptions options, Device& device);

}  // namespace scoria::text
