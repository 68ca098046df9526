#pragma once

#include "base/outcome.h"
#include "data/tokenizer.h"
#include "runtime/session.h"
#include "train/settings.h"

namespace scoria {

struct SampleOptions {
  std::string prompt;
  int64_t tokens = 100, top_k = 0, seed = 42;
  double temperature = 1;   // 0 takes the likeliest token.
  std::string logits_file;  // For those that each token was drawn from.
};

void check(const SampleOptions& options);
// The function that `sample_text` needs planned: the one with a cache, if the recipe has that.
std::string sampling_function(const Program& program);
Outcome sample_text(Session& session, const RunSettings& settings, const Tokenizer& tokenizer,
                    const SampleOptions& options);

}  // namespace scoria
