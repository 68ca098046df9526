#pragma once

// What the job files' mixtures of experts share, beside decoder.h.

#include <scoria/decoder.h>
#include <scoria/experts.h>

namespace scoria::decoder {

const Hyper<int> experts{"experts", 8};
const Hyper<int> active_experts{"active_experts", 2};
const Hyper<int> expert_dim{"expert_dim", 256};
const Hyper<bool> normalizes_weights{"normalizes_weights", true};
const Hyper<double> balance_loss{"balance_loss", 0.001};
// A letter for each layer, repeated as needed: E for experts, D for a dense layer of hidden_dim.
const Hyper<const char*> feed_layers{"feed_layers", "E"};

inline Tensor swiglu(Scope s, Tensor x, int64_t width, double of_up, double of_down) {
  const Tensor gate = project(s / "gate_proj", x, width, 0.02), up = project(s / "up_proj", x, width, of_up);
  return project(s / "down_proj", silu(gate) * up, dim, of_down);
}

// The weights go on before the last product, whose results the backward pass then has no need to keep.
inline Tensor swiglu_experts(Scope s, Tensor x, const Routing& to, double of_up, double of_down) {
  const Tensor rows = to.spread(x), gate = expert_linear(s / "gate_proj.weight", rows, to, expert_dim, drawn(0.02)),
               up = expert_linear(s / "up_proj.weight", rows, to, expert_dim, drawn(of_up));
  return expert_linear(s / "down_proj.weight", silu(gate) * up * to.weights.unsqueeze(-1), to, dim, drawn(of_down))
      .sum(-2);
}

}  // namespace scoria::decoder
