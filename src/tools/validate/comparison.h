#pragma once

#include <functional>
#include <optional>

#include "base/files.h"
#include "base/json.h"

namespace scoria::validate {

// Relative errors, or the limits on them. A tensor's is its L2 distance over its norm.
struct Errors {
  double loss = 0, grad_norm = 0, gradient = 0, weight = 0;
};

// `precision` is fp32 or bf16.
Errors tolerances(const std::string& precision, bool has_float8);

// Keeps the worst error of each kind, and says what was first found wrong.
class Comparison {
 public:
  explicit Comparison(Errors limits) : limits_(limits) {}

  // `subject` begins each complaint. The two are results of `scoria train --json`.
  void compare_results(const std::string& subject, const Json& actual, const Json& expected);
  void compare_gradients(const std::string& subject, const Path& actual, const Path& expected);
  void compare_weights(const std::string& subject, const Path& actual, const Path& expected);
  void compare_logits(const Path& actual, const Path& expected);
  // Two folders of gradients, and two results of `scoria rec train --json`. It is called for each seed.
  void compare_rec(size_t seed, const Path& actual_gradients, const Path& expected_gradients, const Json& actual,
                   const Json& expected);
  struct RecipeRun {
    Path gradients, checkpoint;
    Json result;
  };
  // Two runs that took their last step from the same checkpoint, `before`.
  void compare_recipe(const std::string& subject, const RecipeRun& actual, const RecipeRun& expected,
                      const Path& before);
  void complain(const std::string& cause);

  const Errors& worst() const { return worst_; }
  const std::string& complaint() const { return complaint_; }

 private:
  // Those of a step or a seed in which rounding has tipped a ReLU, or a choice of expert.
  Errors tipped_limits() const;
  void check(double error, double limit, const std::string& what);
  void compare_series(double Errors::* kind, double limit, const std::string& what, const Json& actual,
                      const Json& expected);
  void note_error(double Errors::* kind, double error, const std::string& what);
  // Calls `judge` with each tensor's name and error. Both must have the same tensors, and at least one.
  void compare_tensors(const std::string& subject, const Path& actual, const Path& expected, double least_norm,
                       const std::function<void(const std::string&, double)>& judge);

  Errors limits_, worst_;
  std::string complaint_;
  bool has_experts_ = false;
  std::optional<size_t> tipped_seed_;
};

}  // namespace scoria::validate
