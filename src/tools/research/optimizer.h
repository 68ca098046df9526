#pragma once

// Bayesian optimisation of hyperparameters within a trust region around the best.

#include <optional>

#include "engine/graph/graph.h"

namespace scoria::research {

// A value for each hyperparameter of the search, with 0 and 1 for false and true.
using Setting = std::vector<double>;

struct Trial {
  Setting setting;
  std::optional<double> score;  // Nothing if it crashed.
  int64_t runs = 1;
};

struct SearchState {
  std::vector<HyperInfo> hypers;
  Trial best;
  std::vector<Trial> others;
  std::vector<Setting> pending;
  double noise = 0;
  int64_t failures = 0;  // Trials since the best.
};

bool is_searchable(const HyperInfo& hyper);
double number_of(const HyperInfo& hyper);

// The untried setting with the greatest expected improvement. Nothing if none is left.
std::optional<Setting> next_setting(const SearchState& state, uint64_t seed);

}  // namespace scoria::research
