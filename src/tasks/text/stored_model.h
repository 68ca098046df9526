#pragma once

#include "data/tokenizer.h"
#include "tasks/text/language_model.h"
#include "train/stored_tensors.h"

namespace scoria::text {

// A language model with its weights: of a run, of a job, or a published one.
struct StoredModel {
  std::shared_ptr<const BuiltRecipe> recipe;
  RunSettings settings;  // Its seq_len is the longest context.
  Tokenizer tokenizer;
  std::shared_ptr<const StoredTensors> tensors;
  // A recipe's windows and tables may depend on its context. A published model computes the same in a shorter one.
  bool may_shorten = false;

  // The context that holds so many positions, or else the longest. Sizes are rounded, so that most find their kernels
  // compiled.
  int64_t context_for(int64_t positions) const;
  Session load(const Program& program, const std::vector<std::string>& functions, Device& device) const;
};

}  // namespace scoria::text
