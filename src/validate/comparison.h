#pragma once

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
  // Two folders of gradients, and two results of `scoria rec train --json`.
  void compare_rec(const Path& actual_gradients, const Path& expected_gradients, const Json& actual,
                   const Json& expected);
  void complain(const std::string& cause);

  const Errors& worst() const { return worst_; }
  const std::string& complaint() const { return complaint_; }

 private:
  void note_error(double Errors::* kind, double error, const std::string& what);
  void compare_tensors(double Errors::* kind, const std::string& subject, const Path& actual, const Path& expected);

  Errors limits_, worst_;
  std::string complaint_;
};

}  // namespace scoria::validate
