#include "engine/nn/sparse_adam.h"

#include <fnmatch.h>

#include <cmath>

#include "engine/graph/build.h"
#include "engine/nn/adam_rule.h"

namespace scoria {
namespace {

constexpr double kBeta1 = 0.9, kBeta2 = 0.999;

// A step moves a weight by rate * first / (sqrt(second) * scale + epsilon). The pending steps' scales differ little
// from their middle one, so the sum of those fractions is a short power series. Its terms shrink by kMostSpread or
// more, which leaves an error below f32's rounding.
constexpr int kTerms = 8;
constexpr double kMostSpread = 0.12;

// Places in the input "adam". With n pending steps, the true moments are beta^n times the stored ones.
enum Coefficient : uint8_t {
  kEpsilon,
  kPlainRate,
  kRate,  // Of this step, as is the next; both with their bias corrections.
  kScale,
  kFirstGain,  // What a gradient adds to a stored moment.
  kSecondGain,
  kFirstDecay,  // From stored to true.
  kSecondDecay,
  kMiddleScale,  // Of the pending steps, on stored moments.
  kSeries,
  kCoefficients = kSeries + kTerms,
};

double scale_of(int64_t step) { return 1 / std::sqrt(1 - std::pow(kBeta2, step)); }

// Of the nth step since the table was settled. It falls with n.
double pending_scale(int64_t settled_steps, int nth) {
  return scale_of(settled_steps + nth) * std::pow(kBeta2, nth / 2.0);
}

Tensor coefficient(int place) { return Recorder::current().input("adam", {kCoefficients}, DType::f32)[place]; }

// How far the pending steps have moved what has these stored moments.
Tensor drift(Tensor first, Tensor second) {
  const Tensor root = sqrt(second) * coefficient(kMiddleScale), inverse = 1 / (root + coefficient(kEpsilon));
  const Tensor share = root * inverse;
  Tensor sum = coefficient(kSeries + kTerms - 1);
  for (int term = kTerms - 2; term >= 0; --term) sum = sum * share + coefficient(kSeries + term);
  return first * inverse * sum;
}

AdamRule this_step() { return {kBeta1, kBeta2, coefficient(kRate), coefficient(kScale), coefficient(kEpsilon)}; }

Tensor first_moment(const Param& p) { return p.state("moment1"); }
Tensor second_moment(const Param& p) { return p.state("moment2"); }

}  // namespace

std::vector<float> adam_coefficients(double learning_rate, double epsilon, int64_t steps_done, int pending) {
  const auto rate_of = [&](int64_t step) { return learning_rate / (1 - std::pow(kBeta1, step)); };
  std::vector<double> all(kCoefficients);
  all[kEpsilon] = epsilon;
  all[kPlainRate] = learning_rate;
  all[kRate] = rate_of(steps_done + 1);
  all[kScale] = scale_of(steps_done + 1);
  all[kFirstGain] = (1 - kBeta1) / std::pow(kBeta1, pending + 1);
  all[kSecondGain] = (1 - kBeta2) / std::pow(kBeta2, pending + 1);
  all[kFirstDecay] = std::pow(kBeta1, pending);
  all[kSecondDecay] = std::pow(kBeta2, pending);
  const int64_t settled = steps_done - pending;
  all[kMiddleScale] = (pending_scale(settled, 1) + pending_scale(settled, std::max(pending, 1))) / 2;
  for (int nth = 1; nth <= pending; ++nth) {
    const double ratio = 1 - pending_scale(settled, nth) / all[kMiddleScale];
    double term = rate_of(settled + nth) * std::pow(kBeta1, nth);
    for (int power = 0; power < kTerms; ++power, term *= ratio) all[kSeries + power] += term;
  }
  return {all.begin(), all.end()};
}

bool must_settle(int64_t steps_done, int pending) {
  const double first = pending_scale(steps_done - pending, 1), next = pending_scale(steps_done - pending, pending + 1);
  return pending >= kMostPendingSteps || first - next > kMostSpread * (first + next);
}

Tensor SparseAdam::look_up(Tensor table, Tensor ids) {
  const Param p(node_of(table).state(), {});
  Tensor rows = embedding(ids, table);
  if (!options_.is_lazy) rows -= drift(embedding(ids, first_moment(p)), embedding(ids, second_moment(p)));
  Lookups& lookups = lookups_[p.index()];
  lookups.ids.push_back(ids);
  return lookups.rows.emplace_back(rows.detach());
}

std::vector<SparseAdam::Gradient> SparseAdam::gradients_of(Tensor loss) const {
  std::vector<Gradient> all;
  for (const Param p : gradients(loss)) {
    const auto found = lookups_.find(p.index());
    if (found == lookups_.end()) {
      all.push_back({p, p.grad()});
      continue;
    }
    std::vector<Tensor> of_rows;
    for (const Tensor rows : found->second.rows) of_rows.push_back(grad(loss, rows));
    const auto [ids, rows] = Param(p.index(), cat(of_rows), cat(found->second.ids)).sparse_grad();
    all.push_back({p, rows, ids});
  }
  return all;
}

// All rows are read before any is changed, which lets the tables change in place.
void SparseAdam::update_rows(const Gradient& gradient) const {
  const auto& [p, values, ids] = gradient;
  const Tensor first = embedding(ids, first_moment(p)), second = embedding(ids, second_moment(p));
  const bool is_lazy = options_.is_lazy;
  const Tensor to_first = is_lazy ? (1 - kBeta1) * (values - first) : coefficient(kFirstGain) * values;
  const Tensor to_second =
      is_lazy ? (1 - kBeta2) * (square(values) - second) : coefficient(kSecondGain) * square(values);
  const Tensor to_rows = is_lazy ? -this_step().change(first + to_first, second + to_second)
                                 : drift(first + to_first, second + to_second) - drift(first, second);
  assign(first_moment(p), index_add(first_moment(p), ids, to_first));
  assign(second_moment(p), index_add(second_moment(p), ids, to_second));
  p.assign(index_add(p.value(), ids, to_rows));
}

// By SGD or Adagrad.
void SparseAdam::descend(const Gradient& gradient) const {
  const auto& [p, values, ids] = gradient;
  const auto added = [&](Tensor whole, Tensor part) {
    return ids.defined() ? index_add(whole, ids, part) : whole + part;
  };
  Tensor change = -coefficient(kPlainRate) * values;
  if (options_.rule == SparseAdamOptions::Rule::adagrad) {
    const Tensor squares = p.state("moment2", constant(options_.first_squares));
    change /= sqrt((ids.defined() ? embedding(ids, squares) : squares) + square(values)) + coefficient(kEpsilon);
    assign(squares, added(squares, square(values)));
  }
  p.assign(added(p.value(), change));
}

void SparseAdam::step(Tensor loss) {
  std::vector<Gradient> all = gradients_of(Recorder::current().with_added_losses(loss));
  if (all.empty()) reject("the model declares no parameter");
  Tensor squares = full({}, 0.0);
  for (const Gradient& gradient : all) squares += square(gradient.values).sum();
  const Tensor size = sqrt(squares);
  if (options_.keep_gradient) report("grad_norm", size);
  for (Gradient& gradient : all) {
    auto& [p, values, ids] = gradient;
    if (options_.keep_gradient)
      options_.keep_gradient(p, ids.defined() ? index_add(zeros_like(p.value()), ids, values) : values);
    if (options_.clip_norm > 0) values *= options_.clip_norm / maximum(size, options_.clip_norm);
    for (const auto& [pattern, l2, l1] : options_.penalties) {
      if (ids.defined() || ::fnmatch(pattern, p.name(), 0) != 0) continue;
      values += l1 == 0 ? l2 * p.value() : l2 * p.value() + l1 * sign(p.value());
    }
    if (options_.rule != SparseAdamOptions::Rule::adam) {
      descend(gradient);
    } else if (ids.defined()) {
      update_rows(gradient);
    } else {
      this_step().apply(p, p.value(), values, first_moment(p), second_moment(p));
    }
  }
}

void SparseAdam::settle(const Param& table) {
  table.assign(table.value() - drift(first_moment(table), second_moment(table)));
  assign(first_moment(table), first_moment(table) * coefficient(kFirstDecay));
  assign(second_moment(table), second_moment(table) * coefficient(kSecondDecay));
}

}  // namespace scoria
