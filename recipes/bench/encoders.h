#pragma once

// What the transformers for text, sound and images share.

#include <scoria/sequences.h>
#include <scoria/workload.h>

namespace scoria::bench {

constexpr Init kSmallWeights = normal(0, 0.02);

// PyTorch's Linear, without and with a bias.
inline Tensor project(Scope s, Tensor x, int64_t outputs, Init init = kSmallWeights, Site site = {}) {
  return linear(s / "weight", x, outputs, {.init = init}, site);
}
inline Tensor dense(Scope s, Tensor x, int64_t outputs, Init init = kSmallWeights, Site site = {}) {
  return project(s, x, outputs, init, site) + param(s / "bias", {outputs}, zeros, DType::f32, site);
}

inline Tensor split_heads(Tensor x, int64_t heads, Site site = {}) { return x.unflatten(-1, {heads, -1}, site); }

// The frequencies of sinusoidal positions, from 1 down towards 1 / 10000, which they would reach after `span` steps.
inline Tensor wave_frequencies(int64_t count, int64_t span) { return pow(1e-4, arange(count) / span); }

// [positions, 2 * frequencies]: the sines, then the cosines.
inline Tensor waves(Tensor positions, Tensor frequencies) {
  const Tensor angles = positions.unsqueeze(-1) * frequencies;
  return cat({sin(angles), cos(angles)}, -1);
}

}  // namespace scoria::bench
