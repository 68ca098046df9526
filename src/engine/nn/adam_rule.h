#pragma once

#include <scoria/optim.h>

namespace scoria {

// What every Adam here computes. The bias corrections are in `step_size` and `root_scale`.
struct AdamRule {
  double beta1, beta2;
  Tensor step_size, root_scale, epsilon;

  Tensor change(Tensor mean, Tensor mean_square) const {
    return step_size * mean / (root_scale * sqrt(mean_square) + epsilon);
  }
  // `weight` is the parameter after any decay, and the last two are its moments.
  void apply(Param p, Tensor weight, Tensor gradient, Tensor old_mean, Tensor old_square) const {
    const Tensor mean = lerp(old_mean, gradient, 1 - beta1),
                 mean_square = lerp(old_square, square(gradient), 1 - beta2);
    p.assign(weight - change(mean, mean_square));
    assign(old_mean, mean);
    assign(old_square, mean_square);
  }
};

// The two halves of adam(). The first gives the step's number, from 1.
Tensor count_adam_step(Params params, const AdamOptions& options);
void adam_at_step(Params params, Tensor rate, Tensor count, const AdamOptions& options);

}  // namespace scoria
