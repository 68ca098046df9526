#pragma once

#include "engine/runtime/reference.h"

namespace scoria::inline doctor {

constexpr int64_t kTinyVocab = 64;

// The stock GPT at a tiny size, with a sliding window, grouped queries and value embeddings.
Program record_tiny_gpt(DType precision);

// Three steps on made-up text, by the fp64 interpreter.
//
// An optimizer turns the rounding of a gradient near zero into a whole step, so a sound device that trained on its own
// would drift away by chance. Each of its calls therefore starts from the interpreter's state.
class TinyTraining {
 public:
  explicit TinyTraining(const Program& program);

  struct Errors {
    std::map<std::string, double> losses;
    std::map<std::string, double> changes;  // Of the gradients, the weights and the optimizer's state, by each call.
  };
  // Makes the same calls on a session of the training functions.
  Errors errors_of(Session& session) const;

 private:
  struct Call {
    std::string function;
    int step;
    NamedValues inputs, outputs, before, after;
  };

  std::vector<Call> calls_;
  std::map<std::string, std::string_view> kinds_;  // Of each piece of state.
};

}  // namespace scoria::inline doctor
