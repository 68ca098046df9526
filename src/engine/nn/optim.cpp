#include <scoria/optim.h>

#include <cmath>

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

Tensor moment(Param p, const char* part, const AdamOptions& options) {
  return p.state(part, zeros, options.bf16_moments ? DType::bf16 : p.value().dtype());
}

// `kept` is the share of a weight that decoupled decay leaves.
void adam_on_rows(Param p, const AdamRule& rule, Tensor kept, const AdamOptions& options) {
  const auto [ids, rows] = p.sparse_grad();
  const Tensor means = moment(p, "exp_avg", options), squares = moment(p, "exp_avg_sq", options);
  const Tensor w = embedding(ids, p.value()), mean = embedding(ids, means), mean_square = embedding(ids, squares);
  const Tensor g = options.decoupled ? rows : rows + options.weight_decay * w;
  const Tensor to_mean = (1 - rule.beta1) * (g - mean), to_square = (1 - rule.beta2) * (square(g) - mean_square);
  add_to_rows(means, ids, to_mean);
  add_to_rows(squares, ids, to_square);
  add_to_rows(p.value(), ids, (kept - 1) * w - rule.change(mean + to_mean, mean_square + to_square));
}

// An odd polynomial of a matrix acts on each singular value alone. Scaled by the Frobenius norm they are at most 1, and
// five rounds of this quintic (Jordan et al., 2024) bring all but the smallest near 1.
Tensor orthogonalized(Tensor x) {
  if (x.size(-2) > x.size(-1)) return orthogonalized(x.t()).t();  // The Gram matrix is taken on the short side.
  x = (x / maximum(sqrt(square(x).sum({-2, -1}, /*keepdim=*/x.dim() > 2)), 1e-7)).to(compute_type());
  for (int round = 0; round < 5; ++round) {
    const Tensor gram = matmul(x, x.t());
    x = (3.4445 * x + matmul(-4.7750 * gram + 2.0315 * matmul(gram, gram), x)).to(compute_type());
  }
  return x;
}

Tensor as_tensor(const Operand& rate) { return rate.is_number ? full({}, rate.number.value) : rate.tensor; }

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

// One count for each group of parameters, since a step may update a group many times, or not at all.
Tensor count_adam_step(Params params, const AdamOptions& options) {
  const Scope counter =
      options.counter != nullptr ? Scope() / options.counter : Scope() / params.begin()->name() / "step";
  const Tensor old_count = state(counter, {}, zeros, DType::i32);
  return assign(old_count, old_count + 1);
}

void adam_at_step(Params params, Tensor rate, Tensor count, const AdamOptions& options) {
  const AdamRule rule{options.beta1, options.beta2, rate / (1 - pow(options.beta1, count)),
                      rsqrt(1 - pow(options.beta2, count)), full({}, options.epsilon)};
  const Tensor kept = 1 - rate * (options.decoupled ? options.weight_decay : 0.0);
  for (const Param p : params) {
    if (p.is_sparse()) {
      adam_on_rows(p, rule, kept, options);
      continue;
    }
    const Tensor w = p.value(), g = options.decoupled ? p.grad() : p.grad() + options.weight_decay * w;
    const Tensor mean = moment(p, "exp_avg", options), mean_square = moment(p, "exp_avg_sq", options);
    rule.apply(p, kept * w, g, mean, mean_square);
  }
}

void adam(Params params, const Operand& rate, const AdamOptions& options, Site site) {
  const At at(site);
  if (params.begin() == params.end()) return;
  const Tensor count = count_adam_step(params, options);
  adam_at_step(params, as_tensor(rate), count, options);
}

void muon(Params params, const Operand& rate, const MuonOptions& options, Site site) {
  const At at(site);
  const Tensor own_rate = as_tensor(rate);
  for (const Param p : params) {
    if (p.shape().size() < 2 || p.shape().size() > 3 || p.is_sparse())
      reject("Muon is for dense matrices, and '{}' is not one", p.name());
    const auto rows = static_cast<double>(p.shape()[-2]), columns = static_cast<double>(p.shape()[-1]);
    // An orthogonal matrix's elements have a root mean square of 1 / sqrt(its longer side), and AdamW's steps about
    // 0.2.
    const double size =
        options.matches_adamw ? 0.2 * std::sqrt(std::max(rows, columns)) : std::sqrt(std::max(rows / columns, 1.0));
    const Tensor old_velocity = p.state("momentum_buffer", zeros, p.value().dtype());
    const Tensor velocity = assign(old_velocity, lerp(old_velocity, p.grad(), 1 - options.momentum));
    const Tensor direction = orthogonalized(lerp(p.grad(), velocity, options.momentum));
    p.assign((1 - own_rate * options.weight_decay) * p.value() - own_rate * size * direction);
  }
}

Tensor grad_norm(Params params, Site site) {
  const At at(site);
  // Experts lie on other ranks than the rest, so each kind's sum crosses its own ranks once.
  Tensor squares = full({}, 0.0), of_experts;
  for (const Param p : params) {
    const Tensor own = square(p.is_sparse() ? p.sparse_grad().rows : p.grad()).sum();
    Tensor& total = p.shape().size() == 3 ? of_experts : squares;
    total = total.defined() ? total + own : own;
  }
  return sqrt(of_experts.defined() ? squares + of_experts : squares);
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
