#include <scoria/workload.h>

#include "engine/graph/build.h"

namespace scoria::bench {
namespace {

Tensor tensor_of(const Operand& value) { return value.is_number ? full({}, value.number.value) : value.tensor; }

}  // namespace

void sgd(Params params, const Operand& rate, const SgdOptions& options, Site site) {
  const At at(site);
  for (const Param p : params) {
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
  const Tensor old_count = state(Scope() / params.begin()->name() / "step", {}, zeros, DType::i32);
  const Tensor count = assign(old_count, old_count + 1), own_rate = tensor_of(rate);
  const Tensor step_size = own_rate / (1 - pow(options.beta1, count));
  const Tensor root_scale = rsqrt(1 - pow(options.beta2, count)), kept = 1 - own_rate * options.weight_decay;
  for (const Param p : params) {
    const Tensor w = p.value(), g = p.grad();
    const Tensor old_mean = p.state("exp_avg", zeros, w.dtype()), old_square = p.state("exp_avg_sq", zeros, w.dtype());
    const Tensor m = lerp(old_mean, g, 1 - options.beta1), v = lerp(old_square, square(g), 1 - options.beta2);
    p.assign(kept * w - step_size * m / (root_scale * sqrt(v) + options.epsilon));
    assign(old_mean, m);
    assign(old_square, v);
  }
}

Params clip_norm(Params params, double most, Site site) {
  const At at(site);
  Tensor squares = full({}, 0.0);
  for (const Param p : params) squares += square(p.grad()).sum();
  const Tensor factor = minimum(most / (sqrt(squares) + 1e-6), 1);
  std::vector<Param> clipped;
  for (const Param p : params) clipped.emplace_back(p.index(), factor * p.grad());
  return Recorder::current().make_params(clipped);
}

}  // namespace scoria::bench
