#pragma once

// Mixtures of experts. No token is dropped, and the cost follows the experts that are used.
//
//   const Routing to = route(s / "router", x, 64, 8);
//   const Tensor rows = to.spread(x);
//   const Tensor h = silu(expert_linear(s / "gate", rows, to, 768)) * expert_linear(s / "up", rows, to, 768);
//   return expert_linear(s / "down", h * to.weights.unsqueeze(-1), to, x.size(-1)).sum(-2);

#include <scoria/nn.h>

#pragma GCC visibility push(default)
namespace scoria {

struct RouterOptions {
  bool sigmoid = false;    // Of each expert's logit alone, in place of a softmax over all.
  bool normalizes = true;  // A token's weights sum to 1, before the scale.
  double scale = 1;
  // The experts form so many runs, each worth the sum of its two best, and a token uses only the `open_groups` best.
  int groups = 1, open_groups = 1;

  // Two ways to even out the load. The first is the weight of a loss, over the micro-batch or over each of its rows.
  double balance_loss = 0.001;
  bool balances_each_row = false;
  // With the second, the choice adds "<name>.e_score_correction_bias" to the scores. Each step moves that by this rate.
  double balance_rate = 0;
  bool has_balance_bias = balance_rate > 0;

  LayerOptions layer;  // Of "<name>.weight", and of "<name>.bias".
};

// Both are [..., active], the best first.
struct Routing {
  Tensor experts, weights;
  int64_t count = 0;  // Of all experts.

  // x [..., channels] once for each of its experts. Use the one result for all products, so that rows travel once.
  Tensor spread(Tensor x, Site site = {}) const;
};

// Chooses `active` of the experts for each row of x, in f32 whatever the run's precision. Ties go to the lowest number.
// Training reports "<name>.most_load" and "<name>.least_load", where an even share of the step's tokens is 1.
Routing route(Scope name, Tensor x, int64_t experts, int64_t active, const RouterOptions& options = {}, Site site = {});

// Each row of x [..., inputs] times the transpose of weights[its id], for weights [experts, outputs, inputs] and ids
// [...]. An id out of range gives zeros.
Tensor expert_linear(Tensor x, Tensor weights, Tensor ids, Site site = {});
// This declares its weights as the parameter `name`.
Tensor expert_linear(Scope name, Tensor x, const Routing& routing, int64_t outputs, const LayerOptions& options = {},
                     Site site = {});

}  // namespace scoria
#pragma GCC visibility pop
