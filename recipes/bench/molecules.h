#pragma once

// What the graph networks share. A batch is one graph of separate molecules, each of PCQM4Mv2's mean size.

#include <scoria/segments.h>
#include <scoria/workload.h>

namespace scoria::bench {

constexpr int kAtoms = 14;

// From numbers within each molecule, [molecules or 1, count], to those within the batch, where each has `each`.
inline Tensor across_batch(Tensor own, int64_t molecules, int64_t each) {
  return (arange(molecules).unsqueeze(1) * each + own).flatten();
}

// PyTorch's Linear, with its initial weights.
inline Tensor affine(Scope s, Tensor x, int64_t outputs) {
  const double bound = 1 / std::sqrt(x.size(-1));
  const Tensor product = linear(s / "weight", x, outputs, {.init = uniform(-bound, bound)});
  return product + param(s / "bias", {outputs}, uniform(-bound, bound));
}

// Regression of one number for each molecule, under the L1 loss.
inline void train_on_molecules(int64_t molecules, double rate, Callback<Tensor> predict) {
  count_items(static_cast<double>(molecules), "graphs");
  train(
      [&] {
        const Tensor prediction = predict().flatten();
        expose("prediction", prediction);
        return abs(prediction - random_normal("targets", {molecules})).mean();
      },
      [&](Params params) { adam(params, rate); });
}

}  // namespace scoria::bench
