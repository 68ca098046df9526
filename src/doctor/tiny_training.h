#pragma once

#include "runtime/reference.h"

namespace scoria {

// The stock GPT at a tiny size, with a sliding window, grouped queries and value embeddings.
Program record_tiny_gpt(DType precision);

// Three steps on made-up text, by the fp64 interpreter.
class TinyTraining {
 public:
  explicit TinyTraining(const Program& program);

  // Trains the same on a session of the training functions. Gives the errors of the losses, and that of the last step's
  // gradients, which is divided by kGradientAllowance.
  std::map<std::string, double> errors_of(Session& session) const;

  // The optimizer turns the rounding of a gradient near zero into a whole step, so gradients drift more than losses.
  static constexpr double kGradientAllowance = 50;

 private:
  std::vector<std::string> gradient_names_;
  NamedValues expected_;
};

}  // namespace scoria
