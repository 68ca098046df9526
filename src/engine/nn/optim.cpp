#include <scoria/optim.h>

#include "engine/graph/build.h"
#include "engine/nn/adam_rule.h"

namespace scoria {
namespace {

// All rows are read before any is changed, which lets the tables change in place.
void add_to_rows(Tensor table, Tensor ids, Tensor change) { assign(table, index_add(table, ids, change)); }

void sgd_on_rows(Param p, const Operand& rate, const SgdOptions& options) {
  auto [ids, direction] = p.sparse_grad();
  if (options.weight_decay != 0) direction += options.weight_decay * embedding(ids, p.value());
  if (options.momentum != 0) {
    const Tensor velocity = embedding(ids, p.state("momentum"));
    direction += options.momentum * velocity;
    add_to_rows(p.state("momentum"), ids, direction - velocity);
  }
  add_to_rows(p.value(), ids, -(direction * rate));
}

// `kept` is the share of a weight that decoupled decay leaves.
void adam_on_rows(Param p, const AdamRule& rule, Tensor kept, const AdamOptions& options) {
  const auto [ids, rows] = p.sparse_grad();
  const Tensor means = p.state("exp_avg", zeros, p.value().dtype()),
               squares = p.state("exp_avg_sq", zeros, p.value().dtype());
  const Tensor w = embedding(ids, p.value()), mean = embedding(ids, means), mean_square = embedding(ids, squares);
  const Tensor g = options.decoupled ? rows : rows + options.weight_decay * w;
  const Tensor to_mean = (1 - rule.beta1) * (g - mean), to_square = (1 - rule.beta2) * (square(g) - mean_square);
  add_to_rows(means, ids, to_mean);
  add_to_rows(squares, ids, to_square);
  add_to_rows(p.value(), ids, (kept - 1) * w - rule.change(mean + to_mean, mean_square + to_square));
}

}  // namespace

void sgd(Params params, const Operand& rate, const SgdOptions& options, Site site) {
  const At at(site);
  for (const Param p : params) {
    if (p.is_sparse()) {
      sgd_on_rows(p, rate, options);
      continue;
    }
    Tensor direction = options.weight_decay != 0 ? p.grad() + options.weight_decay * p.value() : p.grad();
    if (options.momentum != 0) {
      const Tensor velocity = p.state("momentum");
      direction = assign(velocity, options.momentum * velocity + direction);
    }
    p.assign(p.value() - direction * rate);
  }
}

void adam(Params params, const Operand& rate, const AdamOptions& options, Site site) {
  const At at(site);
  if (params.begin() == params.end()) return;
  // One count for each group of parameters, since a step may update a group many times, or not at all.
  const Scope counter =
      options.counter != nullptr ? Scope() / options.counter : Scope() / params.begin()->name() / "step";
  const Tensor old_count = state(counter, {}, zeros, DType::i32), count = assign(old_count, old_count + 1);
  const Tensor own_rate = rate.is_number ? full({}, rate.number.value) : rate.tensor;
  const AdamRule rule{options.beta1, options.beta2, own_rate / (1 - pow(options.beta1, count)),
                      rsqrt(1 - pow(options.beta2, count)), full({}, options.epsilon)};
  const Tensor kept = 1 - own_rate * (options.decoupled ? options.weight_decay : 0.0);
  for (const Param p : params) {
    if (p.is_sparse()) {
      adam_on_rows(p, rule, kept, options);
      continue;
    }
    const Tensor w = p.value(), g = options.decoupled ? p.grad() : p.grad() + options.weight_decay * w;
    const Tensor mean = p.state("exp_avg", zeros, w.dtype()), mean_square = p.state("exp_avg_sq", zeros, w.dtype());
    rule.apply(p, kept * w, g, mean, mean_square);
  }
}

Tensor grad_norm(Params params, Site site) {
  const At at(site);
  Tensor squares = full({}, 0.0);
  for (const Param p : params) squares += square(p.is_sparse() ? p.sparse_grad().rows : p.grad()).sum();
  return sqrt(squares);
}

Params clip_norm(Params params, double most, Site site) {
  return clip_norm(params, most, grad_norm(params, site), site);
}

Params clip_norm(Params params, double most, Tensor joint_norm, Site site) {
  const At at(site);
  const Tensor factor = minimum(most / (joint_norm + 1e-6), 1);
  std::vector<Param> clipped;
  for (const Param p : params) clipped.push_back(p.scaled(factor));
  return Recorder::current().make_params(clipped);
}

}  // namespace scoria
