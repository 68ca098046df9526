#include "tools/validate/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"
#include "engine/runtime/reference.h"
#include "train/stored_tensors.h"

namespace scoria::validate {
namespace {

constexpr double kNoLeastNorm = 1e-30;
// A gradient that cancels, as an expert's gate does at first, is all rounding. It is judged beside the others.
constexpr double kLeastShare = 1e-2;
constexpr double kMostBiasError = 0.5;
// Ends the name of a router's counts, which are saved beside the gradients.
constexpr std::string_view kExpertLoad = ".expert_load";

Values values_of(const StoredTensors& tensors, const std::string& name) {
  static const std::map<std::string, DType> kWholeTypes{
      {"I32", DType::i32}, {"I64", DType::i64}, {"BOOL", DType::boolean}};
  const auto whole = kWholeTypes.find(tensors.type_of(name));
  const DType dtype = whole == kWholeTypes.end() ? DType::f32 : whole->second;
  const std::string bytes = bytes_of(tensors.source(name, dtype));
  Values values(bytes.size() / size_of(dtype));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = load_element(dtype, bytes.data(), i);
  return values;
}

std::map<std::string, double> norms_in(const Path& file) {
  const StoredTensors tensors(file);
  std::map<std::string, double> norms;
  for (const std::string& name : tensors.names()) {
    if (name.ends_with(kExpertLoad)) continue;
    const Values values = values_of(tensors, name);
    norms[name] = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  }
  return norms;
}

double norm_of_all(const std::map<std::string, double>& norms) {
  double whole = 0;
  for (const auto& [name, norm] : norms) whole = std::hypot(whole, norm);
  return whole;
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

Errors Comparison::tipped_limits() const {
  const Errors wider =
      limits_.gradient < tolerances("bf16", false).gradient ? tolerances("bf16", false) : tolerances("bf16", true);
  return {limits_.loss, wider.grad_norm, wider.gradient, wider.weight};
}

void Comparison::check(double error, double limit, const std::string& what) {
  if (!(error <= limit)) complain(fmt::format("{} is off by {:.1e}, where {:.0e} is allowed", what, error, limit));
}

void Comparison::note_error(double Errors::* kind, double error, const std::string& what) {
  check(error, limits_.*kind, what);
  worst_.*kind = std::max(worst_.*kind, error);
}

void Comparison::compare_series(double Errors::* kind, double limit, const std::string& what, const Json& actual,
                                const Json& expected) {
  const Values ours = actual, theirs = expected;
  if (ours.size() != theirs.size())
    return complain(fmt::format("{}: it has {} values, not {}", what, ours.size(), theirs.size()));
  for (size_t i = 0; i < ours.size(); ++i) {
    const double error = relative_error({ours[i]}, {theirs[i]});
    check(error, limit, fmt::format("{} {}", what, i + 1));
    worst_.*kind = std::max(worst_.*kind, error);
  }
}

void Comparison::compare_results(const std::string& subject, const Json& actual, const Json& expected) {
  if (expected.at("losses").empty()) complain(subject + ": it trained for no step, so nothing was compared");
  for (const auto& [key, name, kind] : {std::tuple{"losses", "loss", &Errors::loss},
                                        {"grad_norms", "gradient norm", &Errors::grad_norm},
                                        {"validation_losses", "validation loss", &Errors::loss}})
    compare_series(kind, (has_experts_ ? tipped_limits() : limits_).*kind, fmt::format("{}: {}", subject, name),
                   actual.at(key), expected.at(key));
}

void Comparison::compare_tensors(const std::string& subject, const Path& actual, const Path& expected,
                                 double least_norm, const std::function<void(const std::string&, double)>& judge) {
  const StoredTensors ours(actual), theirs(expected);
  const std::vector<std::string> our_names = ours.names(), names = theirs.names();
  std::vector<std::string> unmatched;
  std::ranges::set_symmetric_difference(our_names, names, std::back_inserter(unmatched));
  if (!unmatched.empty()) return complain(fmt::format("{} {} is on one side only", subject, unmatched[0]));
  if (names.empty()) return complain(fmt::format("{} no tensor was compared", subject));
  for (const std::string& name : names) {
    if (ours.shape_of(name) != theirs.shape_of(name))
      return complain(fmt::format("{} {} has another shape", subject, name));
    judge(name, relative_error(values_of(ours, name), values_of(theirs, name), least_norm));
  }
}

// Rounding can tip a token's choice between two experts, which changes its share of many gradients outright, but hardly
// the loss. The routers' loads are saved with the gradients, and only if those differ do the wider limits hold. Later
// steps leave no such record, so their norms and weights always get them.
void Comparison::compare_gradients(const std::string& subject, const Path& actual, const Path& expected) {
  const std::string start = subject + ": the gradient of";
  std::map<std::string, double> errors;
  compare_tensors(start, actual, expected, kNoLeastNorm,
                  [&](const std::string& name, double error) { errors[name] = error; });
  bool has_tipped = false;
  for (const auto& [name, error] : errors) {
    has_experts_ |= name.ends_with(kExpertLoad);
    has_tipped |= name.ends_with(kExpertLoad) && error != 0;
  }
  for (const auto& [name, error] : errors) {
    check(error, (has_tipped ? tipped_limits() : limits_).gradient,
          fmt::format("{} {}", name.ends_with(kExpertLoad) ? subject + ":" : start, name));
    worst_.gradient = std::max(worst_.gradient, error);
  }
}

// Now and then rounding tips a ReLU, which changes one row's share of a gradient outright, but hardly a loss. So one
// seed's first step gets the wider limits, as do the norms of later steps, where a tip somewhere is likely.
void Comparison::compare_rec(size_t seed, const Path& actual_gradients, const Path& expected_gradients,
                             const Json& actual, const Json& expected) {
  const std::string subject = fmt::format("seed {}: ", seed);
  const auto note_first_step = [&](double Errors::* kind, double error, const std::string& what) {
    if (!(error <= limits_.*kind) && !tipped_seed_) tipped_seed_ = seed;
    check(error, tipped_seed_ == seed ? tipped_limits().*kind : limits_.*kind, subject + what);
    worst_.*kind = std::max(worst_.*kind, error);
  };
  const Json &norms = actual.at("grad_norms"), &expected_norms = expected.at("grad_norms");
  const double first_norm = expected_norms.at(0);
  compare_tensors(subject + "the gradient of", actual_gradients, expected_gradients, kLeastShare * first_norm,
                  [&](const std::string& name, double error) {
                    note_first_step(&Errors::gradient, error, "the gradient of " + name);
                  });
  note_first_step(&Errors::grad_norm, relative_error({norms.at(0).get<double>()}, {first_norm}), "gradient norm 1");
  compare_series(&Errors::grad_norm, tipped_limits().grad_norm, subject + "gradient norm", norms, expected_norms);
  compare_series(&Errors::loss, limits_.loss, subject + "loss", actual.at("losses"), expected.at("losses"));
  const auto score_of = [](const Json& result) {
    const Json& scores = result.at("epochs").at(0).at("validation");
    return Json::array({scores.at(scores.at("loss").is_null() ? "mean_best_score" : "loss")});
  };
  compare_series(&Errors::loss, limits_.loss, subject + "validation loss", score_of(actual), score_of(expected));
}

// Nothing is known of the model, so it may have a ReLU to tip, or a gradient that is always zero, as a key's bias has.
void Comparison::compare_recipe(const std::string& subject, const RecipeRun& actual, const RecipeRun& expected,
                                const Path& before) {
  compare_series(&Errors::loss, limits_.loss, "loss", actual.result.at("losses"), expected.result.at("losses"));
  note_error(&Errors::loss,
             relative_error({actual.result.at("val_bpb").get<double>()}, {expected.result.at("val_bpb").get<double>()}),
             subject + ": val_bpb");
  const std::map<std::string, double> norms = norms_in(expected.gradients);
  const double whole_norm = norm_of_all(norms), of_gradient = tipped_limits().gradient;
  compare_series(&Errors::grad_norm, tipped_limits().grad_norm, subject + ": gradient norm",
                 Json::array({norm_of_all(norms_in(actual.gradients))}), Json::array({whole_norm}));
  // A recipe with a .step has none.
  if (!norms.empty()) {
    compare_tensors(subject + ": the gradient of", actual.gradients, expected.gradients, kLeastShare * whole_norm,
                    [&](const std::string& name, double error) {
                      check(error, of_gradient, subject + ": the gradient of " + name);
                      worst_.gradient = std::max(worst_.gradient, error);
                    });
  }
  const StoredTensors first(before), ours(actual.checkpoint), theirs(expected.checkpoint);
  if (ours.names() != theirs.names()) return complain(subject + ": the checkpoints have other tensors");
  for (const std::string& name : theirs.names()) {
    const auto owner = norms.find(norms.contains(name) ? name : name.substr(0, name.rfind('.')));
    // An optimizer such as Adam makes a whole step of a gradient that is only rounding.
    if (owner != norms.end() && owner->second > 0 && owner->second < kLeastShare * limits_.gradient * whole_norm)
      continue;
    // Beside the tensor itself, a wrong step at a small rate would not show.
    const auto change_in = [&](const StoredTensors& tensors) {
      Values values = values_of(tensors, name);
      std::ranges::transform(values, values_of(first, name), values.begin(), std::minus());
      return values;
    };
    const double error = relative_error(change_in(ours), change_in(theirs));
    check(error, 2 * of_gradient, fmt::format("{}: the change in {}", subject, name));
    worst_.weight = std::max(worst_.weight, error);
  }
}

void Comparison::compare_logits(const Path& actual, const Path& expected) {
  note_error(&Errors::weight,
             relative_error(values_of(StoredTensors(actual), "logits"), values_of(StoredTensors(expected), "logits")),
             "the sampled logit");
}

void Comparison::compare_weights(const std::string& subject, const Path& actual, const Path& expected) {
  const std::string start = subject + ": the saved";
  compare_tensors(start, actual, expected, kNoLeastNorm, [&](const std::string& name, double error) {
    // Adam's moments are means of gradients and of their squares, at weights that have drifted as far as they may.
    const Errors limits = has_experts_ ? tipped_limits() : limits_;
    const double of_gradient = std::max(limits.gradient, limits.weight);
    if (name.ends_with(".exp_avg") || name.ends_with(".momentum_buffer"))
      return check(error, of_gradient, start + " " + name);
    if (name.ends_with(".exp_avg_sq")) return check(error, 2 * of_gradient, start + " " + name);
    // One tipped token can turn the sign of a step, and a router's bias is only a few such steps.
    if (name.ends_with(".e_score_correction_bias")) return check(error, kMostBiasError, start + " " + name);
    if (name.ends_with(".step")) return check(error, 0, start + " " + name);
    check(error, limits.weight, start + " " + name);
    worst_.weight = std::max(worst_.weight, error);
  });
}

}  // namespace scoria::validate
