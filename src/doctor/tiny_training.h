#pragma once

#include "runtime/reference.h"

namespace scoria {

constexpr int64_t kTinyVocab = 64;

// The stock GPT at a tiny size, with a sliding window, grouped queries and value embeddings.
Program record_tiny_gpt(DType precision);

// Three steps on made-up text, by the fp64 interpreter.
class TinyTraining {
 public:
  explicit TinyTraining(const Program& program);

  struct Errors {
    std::map<std::string, double> losses;
    double gradients = 0;  // Of the last step.
  };
  // Trains the same on a session of the training functions.
  Errors errors_of(Session& session) const;

 private:
  std::vector<std::string> gradient_names_;
  NamedValues expected_;
};

}  // namespace scoria
