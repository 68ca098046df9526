#pragma once

#include <scoria/functions.h>

#include <numbers>

namespace scoria {

// Turns each pair of a head's channels by an angle that grows with the position. To reach beyond `context`, the pairs
// that make fewer than `low` turns in it are slowed by `factor`, and those with more than `high` are left alone.
struct Rotary {
  double theta = 10000, factor = 1, low = 1, high = 4;
  int context = 8192;
  bool yarn = false;      // The blend is linear in the pair's number (Peng et al., 2023). Llama 3.1's is in its turns.
  bool truncates = true;  // YaRN's blend starts and ends at whole pairs.
  double gain = 1;        // YaRN's, of queries and keys alike.
  bool pairs_neighbours = false;  // Otherwise channel i goes with channel i + head_dim / 2.

  Tensor frequencies(int64_t head_dim) const {
    const Tensor pairs = arange(head_dim / 2), plain = 1 / pow(theta, 2 * pairs / head_dim);
    if (factor == 1) return plain;
    if (!yarn) {
      const Tensor turns = plain * (context / (2 * std::numbers::pi));
      return lerp(plain / factor, plain,
                  high == low ? where(turns < low, 0.0, 1.0) : clamp((turns - low) / (high - low), 0, 1));
    }
    // Pair i makes context / (2 pi) * theta^(-2 i / head_dim) turns. This solves that for i.
    const auto size = static_cast<double>(head_dim);
    const auto pair_of = [&](double turns) {
      return size / 2 * std::log(context / (2 * std::numbers::pi * turns)) / std::log(theta);
    };
    const double first = std::max(truncates ? std::floor(pair_of(high)) : pair_of(high), 0.0),
                 last = std::min(truncates ? std::ceil(pair_of(low)) : pair_of(low), size - 1);
    return lerp(plain, plain / factor, clamp((pairs - first) / (last == first ? 0.001 : last - first), 0, 1));
  }

  // x is [batch, positions, heads, head_dim], and the positions may have the batch too. The result has the pairs' first
  // channels and then their second ones, an order that a product of queries and keys cannot see.
  Tensor operator()(Tensor x, Tensor positions) const {
    const Tensor angle = (positions.dim() == 2 ? positions.unsqueeze(-1).unsqueeze(-1) : positions.view({-1, 1, 1})) *
                         frequencies(x.size(-1));
    const Tensor c = yarn ? gain * cos(angle) : cos(angle), s = yarn ? gain * sin(angle) : sin(angle);
    const auto [front, back] = pairs_neighbours ? neighbours(x) : x.halves(-1);
    return cat({front * c - back * s, back * c + front * s}, -1);
  }

  static Halves neighbours(Tensor x) {
    const Tensor pairs = x.unflatten(-1, {-1, 2});
    return {pairs.select(-1, 0), pairs.select(-1, 1)};
  }
};

}  // namespace scoria
