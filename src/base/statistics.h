#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

namespace scoria::inline base {

// Both are NaN for no values.

inline double mean_of(std::span<const double> values) {
  return values.empty() ? NAN : std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

inline double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values.empty() ? NAN : std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

}  // namespace scoria::inline base
