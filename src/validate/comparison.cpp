#include "validate/comparison.h"

#include <cmath>

#include "base/error.h"
#include "runtime/reference.h"
#include "train/stored_tensors.h"

namespace scoria::validate {
namespace {

Values values_of(const StoredTensors& tensors, const std::string& name) {
  const std::string bytes = bytes_of(tensors.source(name, DType::f32));
  Values values(bytes.size() / sizeof(float));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = load_element(DType::f32, bytes.data(), i);
  return values;
}

}  // namespace

// docs/measurements.md has the measurements behind these.
Errors tolerances(const std::string& precision, bool has_float8) {
  if (has_float8) return {5e-3, 5e-2, 0.2, 5e-2};
  return precision == "bf16" ? Errors{1e-3, 2e-2, 5e-2, 2e-2} : Errors{1e-4, 1e-4, 1e-4, 1e-3};
}

void Comparison::complain(const std::string& cause) {
  if (complaint_.empty()) complaint_ = cause;
}

void Comparison::note_error(double Errors::* kind, double error, const std::string& what) {
  if (!(error <= limits_.*kind))
    complain(fmt::format("{} is off by {:.1e}, where {:.0e} is allowed", what, error, limits_.*kind));
  worst_.*kind = std::max(worst_.*kind, error);
}

void Comparison::compare_results(const std::string& subject, const Json& actual, const Json& expected) {
  for (const auto& [key, name, kind] : {std::tuple{"losses", "loss", &Errors::loss},
                                        {"grad_norms", "gradient norm", &Errors::grad_norm},
                                        {"validation_losses", "validation loss", &Errors::loss}}) {
    const Values ours = actual.at(key), theirs = expected.at(key);
    if (ours.size() != theirs.size())
      return complain(fmt::format("{}: it has {} {}, not {}", subject, ours.size(), key, theirs.size()));
    for (size_t i = 0; i < ours.size(); ++i)
      note_error(kind, relative_error({ours[i]}, {theirs[i]}), fmt::format("{}: {} {}", subject, name, i + 1));
  }
}

void Comparison::compare_tensors(double Errors::* kind, const std::string& subject, const Path& actual,
                                 const Path& expected) {
  const StoredTensors ours(actual), theirs(expected);
  for (const std::string& name : theirs.names()) {
    if (!name.ends_with(".weight")) continue;
    if (ours.shape_of(name) != theirs.shape_of(name))
      return complain(fmt::format("{} {} has another shape", subject, name));
    note_error(kind, relative_error(values_of(ours, name), values_of(theirs, name)),
               fmt::format("{} {}", subject, name));
  }
}

void Comparison::compare_gradients(const std::string& subject, const Path& actual, const Path& expected) {
  compare_tensors(&Errors::gradient, subject + ": the gradient of", actual, expected);
}

void Comparison::compare_rec(const Path& actual_gradients, const Path& expected_gradients, const Json& actual,
                             const Json& expected) {
  // A gradient that cancels, as an expert's gate does at first, is all rounding. It is judged beside the others.
  constexpr double kLeastShare = 1e-2;
  const double least_norm = kLeastShare * expected.at("grad_norms").at(0).get<double>();
  const StoredTensors ours(actual_gradients), theirs(expected_gradients);
  for (const std::string& name : theirs.names())
    note_error(&Errors::gradient, relative_error(values_of(ours, name), values_of(theirs, name), least_norm),
               "the gradient of " + name);
  const auto with_scores = [](Json result) {
    const Json scores = result.at("epochs").at(0).at("validation");
    result["validation_losses"] = {scores.at(scores.at("loss").is_null() ? "mean_best_score" : "loss")};
    // Over many steps, a ReLU is likely to tip somewhere. The losses hardly show that, but a norm does.
    result["grad_norms"] = {result.at("grad_norms").at(0)};
    return result;
  };
  compare_results("against the CPU", with_scores(actual), with_scores(expected));
}

void Comparison::compare_logits(const Path& actual, const Path& expected) {
  note_error(&Errors::weight,
             relative_error(values_of(StoredTensors(actual), "logits"), values_of(StoredTensors(expected), "logits")),
             "the sampled logit");
}

void Comparison::compare_weights(const std::string& subject, const Path& actual, const Path& expected) {
  compare_tensors(&Errors::weight, subject + ": the saved", actual, expected);
}

}  // namespace scoria::validate
